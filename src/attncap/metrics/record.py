"""A score file: one variant and seed, with everything that tables and plots need of it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attncap.data.dataset import ImageId, Split
from attncap.errors import InputError
from attncap.files import check_format, read_json, write_text
from attncap.metrics.statistics import BLEU_COLUMNS, METEOR_COLUMNS, METRICS, ImageStatistics

FORMAT_VERSION = 1

_SCORE_KEYS = (*METRICS, "CIDEr_shuffled")
_DECIMALS = 9


@dataclass(frozen=True)
class ScoreRecord:
    variant: str
    seed: int
    scores: dict[str, float | None]  # METRICS and CIDEr_shuffled; None where not measured
    signature: str
    split: Split
    image_ids: list[ImageId]
    per_image: ImageStatistics  # in the order of `image_ids`
    training: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write the headline figures first, a line each, so that a diff opens with them."""
        meteor = self.per_image.meteor
        stored = {
            "format_version": FORMAT_VERSION,
            "variant": self.variant,
            "seed": self.seed,
            **{key: _rounded(self.scores.get(key)) for key in _SCORE_KEYS},
            "signature": self.signature,
            "split": self.split,
            "training": self.training,
            "image_ids": self.image_ids,
            "per_image": {
                "bleu": self.per_image.bleu.astype(int).tolist(),
                "meteor": None if meteor is None else meteor.astype(int).tolist(),
                "rouge": self.per_image.rouge.round(_DECIMALS).tolist(),
                "cider": self.per_image.cider.round(_DECIMALS).tolist(),
            },
        }
        write_text(path, _layout(stored) + "\n")

    @classmethod
    def load(cls, path: Path) -> "ScoreRecord":
        stored = read_json(path)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        check_format(path, "score", version, FORMAT_VERSION)
        try:
            rows, images = stored["per_image"], len(stored["image_ids"])
            meteor = rows["meteor"]
            per_image = ImageStatistics(
                np.array(rows["bleu"], int).reshape(images, BLEU_COLUMNS),
                np.array(rows["rouge"], float).reshape(images),
                np.array(rows["cider"], float).reshape(images),
                None if meteor is None else np.array(meteor, int).reshape(images, METEOR_COLUMNS),
            )
            return cls(
                stored["variant"],
                stored["seed"],
                {key: stored[key] for key in _SCORE_KEYS},
                stored["signature"],
                stored["split"],
                stored["image_ids"],
                per_image,
                stored["training"],
            )
        except KeyError as error:
            raise InputError(f"{path}: not a whole score file: it lacks {error}") from error
        except (TypeError, ValueError) as error:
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
