"""The HTML report: one file, with its pictures, style and script inside."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from attncap.data.attention import Attention
from attncap.errors import InputError
from attncap.report.comparison import SPLITS
from attncap.report.gallery import Exhibit
from attncap.report.pictures import BOXES_SHOWN, HEAT, heat_levels
from attncap.report.study import Study
from attncap.report.table import Result


def _data_address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _photo(exhibit: Exhibit) -> str:
    encoded = io.BytesIO()
    exhibit.image.save(encoded, "JPEG", quality=88, subsampling=0)
    return _data_address("jpeg", encoded.getvalue())


def _plot(path: Path) -> str:
    try:
        return _data_address("png", path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _for_script(attention: Attention) -> dict[str, Any]:
    def short(values: Any) -> list[Any]:
        return values.astype(float).round(3).tolist()

    return {
        "grid": attention.grid,
        "labels": attention.labels,
        "boxes": short(attention.boxes.clip(0, 1)),
        "weights": short(attention.weights),
        "levels": short(heat_levels(attention)),
        "extras": {name: short(values) for name, values in attention.extras.items()},
    }


def render_page(
    dataset_name: str,
    study: Study,
    scores: list[Result],
    claims: list[Result],
    plots: list[Path],
    exhibits: list[Exhibit],
) -> str:
    templates = Environment(
        loader=PackageLoader("attncap.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    attention = [
        {variant: _for_script(record) for variant, record in exhibit.attention.items()}
        for exhibit in exhibits
    ]
    return templates.get_template("report.html").render(
        dataset_name=dataset_name,
        split=SPLITS[study.split],
        images=study.images,
        variants=len(study.variants),
        runs=sum(len(variant.runs) for variant in study.variants.values()),
        scores={result.name: result.tables for result in scores},
        claims={result.name: result.tables for result in claims},
        plots={path.stem: _plot(path) for path in plots},
        exhibits=[(exhibit, _photo(exhibit)) for exhibit in exhibits],
        data={"heat": HEAT, "boxesShown": BOXES_SHOWN, "attention": attention},
    )
