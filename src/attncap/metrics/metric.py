"""The interface of a metric: what each image adds, so that any sample of images can be scored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from attncap.errors import InputError
from attncap.metrics.ngrams import TextIndex


@dataclass(frozen=True)
class Column:
    label: str
    scale: float = 100  # what tables for people multiply a score by
    higher_is_better: bool = True
    is_control: bool = False  # it explains another score, and is not compared between variants
    places: int | None = None  # decimals in tables for people; unset, by the scale
    has_best: bool = True  # whether tables make the best score bold
    is_shown: bool = True  # in tables for people, unless `report.columns` says otherwise


@dataclass(frozen=True)
class References:
    written: Sequence[Sequence[str]]  # for each image
    tokens: Sequence[Sequence[str]]  # the same as space-separated tokens
    official: bool = False  # whether to score with pycocoevalcap and Java
    images: Sequence[Path] | None = None  # the photos, where they are known
    cache: Path | None = None  # a folder for what an experiment's runs can share
    training: Sequence[str] = ()  # the training split's captions, where they are known
    device: str = "auto"  # for a metric that runs a network
    names: Sequence[str] = ()  # each image's file, or else its id

    @cached_property
    def index(self) -> TextIndex:
        return TextIndex(self.tokens)


@dataclass(frozen=True)
class System:
    """One caption for each image, in the references' order."""

    written: Sequence[str]
    tokens: Sequence[str]
    # By metric, the rows that only the model itself could give, when it decoded.
    from_model: Mapping[str, Any] = field(default_factory=dict)


def by_image(references: References, system: System) -> tuple[dict[int, list[str]], ...]:
    """References and captions as pycocoevalcap's classes take them."""
    guesses = {image: [caption] for image, caption in enumerate(system.tokens)}
    return dict(enumerate(map(list, references.tokens))), guesses


Measured = tuple[dict[str, float], np.ndarray]  # scores by key, and a row for each image


class Metric(ABC):
    columns: ClassVar[dict[str, Column]]  # by the scores' keys in files and CSV tables

    def __init__(self, settings: Any, references: References) -> None:
        self.settings, self.references = settings, references

    @staticmethod  # noqa: B027
    def fetch(settings: Any) -> None:
        """Download what it needs, on a host that can."""

    @abstractmethod
    def per_image(self, system: System) -> ArrayLike:
        """A value for each image, or a row of them."""

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """[R, columns], where sample r holds image i `counts[r, i]` times. By default, means.

        NaN stands for a score that these rows cannot give.
        """
        return counts @ rows.reshape(len(rows), -1) / counts.sum(1, keepdims=True)

    def measure(self, systems: Sequence[System]) -> Sequence[Measured | None]:
        """None stands for a system that this metric cannot measure here."""
        results, images = [], len(self.references.tokens)
        for system in systems:
            rows = np.asarray(self.per_image(system))
            if rows.shape[:1] != (images,) or not np.isfinite(rows).all():
                raise InputError(f"{self.settings.name} must give a finite value for each image")
            (scores,) = self.scores(rows, np.ones((1, images))).tolist()
            named = zip(self.columns, scores, strict=True)
            results.append(({key: score for key, score in named if np.isfinite(score)}, rows))
        return results


class ModelMetric(Metric):
    """A metric that needs the model, and not only its captions."""

    def per_image(self, system: System) -> ArrayLike:
        return system.from_model[self.settings.name]

    def measure(self, systems: Sequence[System]) -> Sequence[Measured | None]:
        known = all(self.settings.name in system.from_model for system in systems)
        return super().measure(systems) if known else [None] * len(systems)
