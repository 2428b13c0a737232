"""A score file: one variant and seed, with everything that tables and plots need of it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attncap.data.dataset import ImageId, Split
from attncap.errors import InputError
from attncap.metrics.statistics import ImageStatistics, columns
from attncap.util.files import read_stored, write_text

FORMAT_VERSION = 1

_NOT_SCORES = (
    *("format_version", "variant", "seed", "signature", "references", "split", "training"),
    *("image_ids", "per_image"),
)
_DECIMALS = 9


@dataclass(frozen=True)
class ScoreRecord:
    variant: str
    seed: int
    scores: dict[str, float | None]  # with CIDEr_shuffled; None where not measured
    signature: str
    split: Split
    image_ids: list[ImageId]
    per_image: ImageStatistics  # in the order of `image_ids`
    training: dict[str, Any] = field(default_factory=dict)
    references: str | None = None  # a digest that, unlike the signature's, ties each to its image

    def save(self, path: Path) -> None:
        """Write the headline scores first, a line each, so that a diff opens with them."""
        scores = dict.fromkeys(columns()) | self.scores
        stored = {
            "format_version": FORMAT_VERSION,
            "variant": self.variant,
            "seed": self.seed,
            **{key: _rounded(score) for key, score in scores.items()},
            "signature": self.signature,
            "references": self.references,
            "split": self.split,
            "training": self.training,
            "image_ids": self.image_ids,
            "per_image": {k: v.round(_DECIMALS).tolist() for k, v in self.per_image.rows.items()},
        }
        write_text(path, _layout(stored) + "\n")

    @classmethod
    def load(cls, path: Path) -> "ScoreRecord":
        stored = read_stored(path, "score", FORMAT_VERSION)
        try:
            images, given = stored["image_ids"], stored["per_image"].items()
            per_image = ImageStatistics(**{k: v and np.array(v) for k, v in given})
            if {len(rows) for rows in per_image.rows.values()} != {len(images)}:
                raise ValueError("they are not one row for each image")
            per_image.corpus()
            scores = {key: value for key, value in stored.items() if key not in _NOT_SCORES}
            return cls(
                stored["variant"],
                stored["seed"],
                dict.fromkeys([*columns(), "CIDEr_shuffled"]) | scores,
                stored["signature"],
                stored["split"],
                images,
                per_image,
                stored["training"],
                stored.get("references"),
            )
        except KeyError as error:
            raise InputError(f"{path}: not a whole score file: it lacks {error}") from error
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{path}: the per-image statistics are damaged ({error})") from error


def _rounded(score: float | None) -> float | None:
    # The last bits of a sum depend on the machine, and would show in a diff.
    return None if score is None else round(score, _DECIMALS)


def _layout(value: Any, depth: int = 0) -> str:
    """JSON with a line for each key of the top two levels and for each epoch; the rest is dense."""
    if isinstance(value, dict) and value and depth < 2:
        lines = [f"{json.dumps(key)}: {_layout(item, depth + 1)}" for key, item in value.items()]
        opening, closing = "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        lines = [_layout(item, depth + 1) for item in value]
        opening, closing = "[]"
    else:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    indent = "\n" + "  " * depth
    return opening + ",".join(f"{indent}  {line}" for line in lines) + indent + closing
