"""Every image's captions and scores, for the report to rank and search."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attncap.data.dataset import Dataset, load_captions
from attncap.data.images import load_image
from attncap.errors import InputError
from attncap.metrics.statistics import ImageStatistics
from attncap.report.layout import chosen_scores
from attncap.report.outputs import by_variant
from attncap.report.study import VERDICT_METRIC, Study

THUMBNAIL_SIDE = 144
_BLOCK = 256


@dataclass(frozen=True)
class Ranking:
    data: dict[str, Any]  # lists with an entry for each image
    photos: Sequence[Path]

    def thumbnails(self) -> Iterator[tuple[int, bytes]]:
        """First for the images on which variants differ most, since those head a ranking."""
        scores = np.array([v["scores"][VERDICT_METRIC] for v in self.data["variants"]])
        for image in np.argsort(-np.ptp(scores, axis=0), kind="stable").tolist():
            picture, encoded = load_image(self.photos[image]), io.BytesIO()
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            picture.save(encoded, "JPEG", quality=70, optimize=True)
            yield image, encoded.getvalue()


def image_scores(statistics: ImageStatistics) -> dict[str, np.ndarray]:
    """Each score of each image by itself."""
    parts = []
    for start in range(0, len(statistics), _BLOCK):
        block = ImageStatistics(
            **{k: v[start : start + _BLOCK] for k, v in statistics.rows.items()}
        )
        with np.errstate(all="ignore"):
            parts.append(block.resampled(np.eye(len(block))))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def rank_images(dataset: Dataset, study: Study, captions: list[Path]) -> Ranking:
    """Each variant's first seed, so that a score belongs to the caption beside it."""
    shown = {VERDICT_METRIC: study.columns[VERDICT_METRIC]} | chosen_scores(study)
    files, variants = by_variant(captions), []
    ids = [str(image) for image in study.image_ids]
    for name, variant in study.variants.items():
        run = variant.runs[0]
        path = next((p for p in files.get(name, []) if f".seed{run.seed}." in p.name), None)
        by_image = {str(image): text for image, text in load_captions(path)} if path else {}
        if not by_image.keys() >= set(ids):
            raise InputError(f"{path or name}: lacks captions of the images that were scored")
        scores = {
            key: (shown[key].scale * values).round(1).tolist()
            for key, values in image_scores(run.per_image).items()
            if key in shown and np.isfinite(values).all()
        }
        texts = [by_image[image] for image in ids]
        bases = {key: variant.basis(key) for key in scores}
        variants.append(
            {
                "name": study.settings.shown(name),
                "captions": texts,
                "scores": scores,
                "bases": bases,
            }
        )
    examples = {str(example.id): example for example in dataset.examples}
    names = list(study.variants)
    pair = [(c.pair.variant, c.pair.against) for c in study.leader] or [(names[0], names[0])]
    data = {
        "files": [examples[image].file for image in ids],
        "references": [examples[image].references for image in ids],
        "variants": variants,
        "metrics": {key: column.label for key, column in shown.items()},
        "lowerIsBetter": [key for key, column in shown.items() if not column.higher_is_better],
        "pair": list(map(names.index, pair[0])),
    }
    return Ranking(data, [dataset.image_path(examples[image]) for image in ids])
