"""The HTML report: one file, with its pictures, style and script inside."""

import base64
import gzip
import io
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from attncap.data.attention import Attention
from attncap.errors import InputError
from attncap.report.differences import lead_in_words
from attncap.report.gallery import Exhibit
from attncap.report.layout import SPLITS
from attncap.report.pictures import BOXES_SHOWN, HEAT, SATURATION, heat_levels
from attncap.report.ranking import Ranking
from attncap.report.study import Study
from attncap.report.table import Result

MOST_BYTES = 25_000_000  # small enough to send by mail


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


def _thumbnails(ranking: Ranking, room: int) -> dict[int, str]:
    """As many as the page has room for."""
    kept = {}
    for image, content in ranking.thumbnails():
        address = _data_address("jpeg", content)
        if (room := room - len(f'"{image}": "{address}", ')) < 0:
            break
        kept[image] = address
    return kept


def _packed(data: dict[str, Any]) -> str:
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def render_page(
    dataset_name: str,
    study: Study,
    scores: list[Result],
    claims: list[Result],
    plots: list[Path],
    exhibits: list[Exhibit],
    ranking: Ranking | None = None,
    narrow_plots: Sequence[Path] = (),
    experiment: str = "",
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
    render = partial(
        templates.get_template("report.html").render,
        experiment=experiment or dataset_name,
        lead=lead_in_words(study),
        shown=study.settings.shown,
        dataset_name=dataset_name,
        split=SPLITS[study.split],
        images=study.images,
        variants=len(study.variants),
        runs=sum(len(variant.runs) for variant in study.variants.values()),
        scores={result.name: result.tables for result in scores},
        sweeps=[result.name for result in scores if result.name.startswith("sweep_")],
        claims={result.name: result.tables for result in claims},
        plots={path.stem: _plot(path) for path in plots},
        narrow_plots={path.stem: _plot(path) for path in narrow_plots},
        ranking=ranking and _packed(ranking.data),
        saturation=SATURATION,
        exhibits=[(exhibit, _photo(exhibit)) for exhibit in exhibits],
        data={"heat": HEAT, "boxesShown": BOXES_SHOWN, "attention": attention},
    )
    page = render(thumbnails={})
    if ranking is None:
        return page
    return render(thumbnails=_thumbnails(ranking, MOST_BYTES - len(page.encode())))
