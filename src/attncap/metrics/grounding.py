"""Liu, Mao, Sha and Yuille's attention correctness: how much lies in a phrase's boxes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.data.entities import Phrase
from attncap.metrics.metric import Column, ModelMetric

RECALLED_FROM = 0.5  # intersection over union


class GroundingSettings(MetricSettings):
    name: str = "grounding"


@register(GroundingSettings)
class Grounding(ModelMetric):
    """An image's row is `grounding_row`'s: a sum and a count for each column."""

    # Tables show the gain: the plain share also rises with attention that is merely erratic.
    columns: ClassVar = {
        "grounding": Column("Grounding", has_best=False, is_shown=False),
        "grounding_uniform": Column("Uniform", is_control=True),
        "grounding_other": Column("Other phrases", is_control=True),
        "grounding_gain": Column("Grounding gain"),
        "region_recall": Column("Regions' recall", is_control=True),
    }

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        totals = counts @ rows
        with np.errstate(invalid="ignore"):
            return totals[:, 0::2] / totals[:, 1::2]


def grounding_row(
    phrases: Sequence[Phrase], attention: Sequence[np.ndarray], slots: np.ndarray, regions: bool
) -> list[float]:
    """For one image, with each reference's attention [words, S] over the boxes `slots` [S, 4]."""
    correctness, uniform, others, gains = [], [], [], []
    for phrase in phrases:
        weights = attention[phrase.reference][:, : len(slots)].astype(np.float64)
        inside = share_inside(np.vstack([slots, (0, 0, 1, 1)]), phrase.boxes)
        # Only what goes to the image counts, so that a sentinel does not lower the share.
        by_word = weights @ inside[:-1] / weights.sum(1).clip(min=1e-30)
        correctness.append(by_word[phrase.words].max())
        uniform.append(inside[-1])
        # Taking the best word favours noisy attention, and this control has the same bias.
        rest = [p for p in phrases if p.reference == phrase.reference and p.chain != phrase.chain]
        if rest:
            others.append(np.mean([by_word[other.words].max() for other in rest]))
            gains.append(correctness[-1] - others[-1])
    boxes = {tuple(box) for phrase in phrases for box in phrase.boxes} if regions else set()
    recalled = [_iou(slots, np.array(box)).max() >= RECALLED_FROM for box in boxes]
    measures: list[list] = [correctness, uniform, others, gains, recalled]
    return [part for values in measures for part in (round(float(sum(values)), 5), len(values))]


def share_inside(slots: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The share of each slot's area that lies in the union of the boxes: [S]."""
    overlaps, covers = [], []
    for axis in range(2):
        # The boxes' edges cut the image into cells that are wholly inside the union, or outside.
        edges, (start, end) = np.unique(boxes[:, axis::2]), slots[:, axis::2].T[:, :, None]
        overlaps.append((np.minimum(end, edges[1:]) - np.maximum(start, edges[:-1])).clip(min=0))
        covers.append(
            (boxes[:, axis, None] <= edges[:-1]) & (boxes[:, axis + 2, None] >= edges[1:])
        )
    inside = ((overlaps[0] @ (covers[0].T @ covers[1])) * overlaps[1]).sum(1)
    return inside / _area(slots).clip(min=1e-12)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _iou(slots: np.ndarray, box: np.ndarray) -> np.ndarray:
    overlap = share_inside(slots, box[None]) * _area(slots)
    return overlap / (_area(slots) + _area(box) - overlap).clip(min=1e-12)
