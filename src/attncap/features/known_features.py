"""The Visual Genome detector against what Caffe computed for two COCO photos.

The two choose boxes by different rules, so Caffe's own boxes are pooled here.
"""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attncap.config.features import FeatureSettings
from attncap.data.images import load_image
from attncap.errors import InputError
from attncap.features.extractor import Extractor, build_extractor
from attncap.features.hub import local_file
from attncap.features.visual_genome import FORK_DATA

TABLE = "caffe_coco_features/train2014_obj36.tsv"
# With their sha256. The photos are under these names in the table.
FILES = {
    TABLE: "a2148a4b761e7572c407d5787595de5c1458034f74108551e8925cc79b7798c5",
    "images/COCO_train2014_000000084002.jpg": (
        "a9f2e6c3708ec9ce4b4414c84144b76a35accfc7c94f35498824818736178221"
    ),
    "images/COCO_train2014_000000131486.jpg": (
        "c8db1443efac5be77e47b00beb3c0a2e2d705133d01a1062c2a9dbf17eb8142f"
    ),
}
# Hao Tan's conversion gives Caffe's class to 81% of boxes. Another network is far below all three.
MINIMUM = {"cosine": 0.8, "same_class": 0.5, "proposed": 0.5}
SAME_BOX = 0.7


@dataclass(frozen=True)
class Known:
    photo: Path
    classes: Tensor  # [N]
    boxes: Tensor  # [N, 4] in the photo's pixels
    values: Tensor  # [N, D]


def exist_for(settings: FeatureSettings) -> bool:
    return getattr(settings, "is_visual_genome", False)


def fetch(copy: str | None = None) -> list[Known]:
    """`copy` is the folder or the address of py-bottom-up-attention's demo/data."""
    place = (copy or FORK_DATA).rstrip("/")
    files = {name: local_file(f"{place}/{name}", sha256) for name, sha256 in FILES.items()}
    rows = (line.split("\t") for line in files[TABLE].read_text("ascii").splitlines())
    return [
        Known(
            photo,
            _array(row[3], "<i8")[:, 0],
            _array(row[8], "<f4", 4),
            _array(row[9], "<f4", 2048),
        )
        for row in rows
        if (photo := files.get(f"images/{row[0]}.jpg"))
    ]


def _array(text: str, dtype: str, width: int = 1) -> Tensor:
    return torch.tensor(np.frombuffer(base64.b64decode(text), dtype).reshape(-1, width))


@torch.inference_mode()
def compare(extractor: Any, photos: list[Known]) -> dict[str, float]:
    """Means over Caffe's boxes. `proposed` tests the anchors, which the others do not."""
    from torchvision.ops import box_iou

    found: dict[str, list[Tensor]] = {name: [] for name in MINIMUM}
    for known in photos:
        image = extractor.prepare(load_image(known.photo))
        height, width, _ = image.pixels[0].shape
        boxes = known.boxes * torch.tensor([width / image.size[0], height / image.size[1]] * 2)
        maps, proposals = extractor.propose(image)
        values, scores = extractor.describe(maps, boxes.to(proposals))
        found["cosine"].append(torch.cosine_similarity(values.cpu(), known.values))
        found["same_class"].append(scores.argmax(1) == known.classes)
        found["proposed"].append(box_iou(boxes, proposals.cpu()).amax(1) > SAME_BOX)
    return {name: torch.cat(parts).float().mean().item() for name, parts in found.items()}


def verdict(extractor: Extractor, copy: str | None) -> dict[str, Any]:
    """`agrees` is None if Caffe's features cannot be fetched."""
    try:
        photos = fetch(copy)
    except InputError as error:
        text = f"not compared with Caffe's features ({error}); `known_features` can name a copy"
        return {"agrees": None, "text": text}
    if extractor.settings.detector_size:
        at_caffes_size = extractor.settings.model_copy(update={"detector_size": None})
        extractor = build_extractor(at_caffes_size, extractor.device)
    found = compare(extractor, photos)
    agrees = all(found[name] >= minimum for name, minimum in MINIMUM.items())
    text = (
        f"on Caffe's {sum(len(p.boxes) for p in photos)} boxes in {len(photos)} photos, the "
        f"features' mean cosine is {found['cosine']:.3f} (wanted: {MINIMUM['cosine']}), "
        f"{found['same_class']:.0%} have the same class ({MINIMUM['same_class']:.0%}) and "
        f"{found['proposed']:.0%} are among the proposals ({MINIMUM['proposed']:.0%})"
    )
    return {"agrees": agrees, "text": text}
