"""Where a model looked for each word of its captions, stored for pictures and measurements."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from attncap.data.dataset import ImageId
from attncap.util.files import atomic_path, check_format

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Attention:
    """One caption of T words over S slots. A word's weights and extras sum to one."""

    image_id: ImageId
    words: list[str]
    weights: np.ndarray  # [T, S]
    boxes: np.ndarray  # [S, 4]: x1, y1, x2, y2 as shares of the image's width and height
    grid: tuple[int, int] | None = None  # rows and columns, if the slots are cells in row order
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # "sentinel", "saliency": [T]
    labels: tuple[str, ...] = ()  # each box's class, if a detector gave them
    joined: list[int] = field(default_factory=list)  # the places of words with no space before them

    @property
    def caption(self) -> str:
        spaced = (word if n in self.joined else f" {word}" for n, word in enumerate(self.words))
        return "".join(spaced).strip()


def save_attention(path: Path, records: list[Attention]) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "records": [
            {
                "image_id": record.image_id,
                "words": record.words,
                "joined": record.joined,
                "slots": len(record.boxes),
                "grid": record.grid,
                "labels": record.labels,
                "extras": {name: values.tolist() for name, values in record.extras.items()},
            }
            for record in records
        ],
    }
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(
            file,
            header=np.frombuffer(json.dumps(header).encode(), dtype=np.uint8),
            weights=np.concatenate([r.weights.ravel() for r in records] or [np.empty(0)]).astype(
                np.float16
            ),
            boxes=np.concatenate([r.boxes for r in records] or [np.empty(0)]).astype(np.float32),
        )


def load_attention(path: Path) -> list[Attention]:
    with np.load(path) as stored:
        header = json.loads(stored["header"].tobytes())
        check_format(path, "attention", header.get("format_version"), FORMAT_VERSION)
        weights, boxes = stored["weights"].astype(np.float32), stored["boxes"]
    records = []
    for entry in header["records"]:
        steps, slots = len(entry["words"]), entry["slots"]
        record_weights, weights = np.split(weights, [steps * slots])
        record_boxes, boxes = np.split(boxes, [slots])
        records.append(
            Attention(
                entry["image_id"],
                entry["words"],
                record_weights.reshape(steps, slots),
                record_boxes,
                (entry["grid"][0], entry["grid"][1]) if entry["grid"] else None,
                {name: np.array(v, dtype=np.float32) for name, v in entry["extras"].items()},
                tuple(entry.get("labels", ())),
                joined=entry.get("joined", []),
            )
        )
    return records
