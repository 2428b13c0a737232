"""DETR's most confident distinct boxes, whatever their class."""

from typing import Literal, Self

import torch
from pydantic import NonNegativeInt, model_validator

from attncap.config.base import Precision, Share
from attncap.config.features import FeatureSetSettings, PooledRegionSettings, Side, Text, short_name
from attncap.config.registry import register
from attncap.errors import ConfigError
from attncap.features.backbones import load_transformers
from attncap.features.extractor import Extractor, Prepared
from attncap.features.grid import to_pixels
from attncap.features.hub import transformers_folder
from attncap.features.network import Network
from attncap.features.pooling import pooled_regions, tiles
from attncap.features.store import ImageFeatures

# Two of DETR's boxes that overlap more than this are one region.
_SAME_REGION = 0.7


class DetrBoxSettings(FeatureSetSettings):
    """All of DETR's boxes, best first, each with its score. The source `detr` asks for these."""

    kind: Literal["regions"] = "regions"
    source: Literal["detr_boxes"] = "detr_boxes"
    detector: Text
    detector_size: Side
    precision: Precision = "auto"

    def details(self) -> str:
        return f"boxes of {short_name(self.detector)}@{self.detector_size}"


class DetrSettings(PooledRegionSettings):
    source: Literal["detr"] = "detr"
    detector: Text | None = None
    detector_size: Side | None = None
    # A detector finds things, and captions also name the grass, the sea and the street.
    tiles: NonNegativeInt = 0
    min_area: Share = 0  # of the image
    precision: Precision = "auto"  # the detector's; the backbone has its own

    @property
    def detector_name(self) -> str:
        return self.detector or "facebook/detr-resnet-50"

    @property
    def detector_side(self) -> int:
        return self.detector_size or 320

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "rcnn" in (name := self.detector_name) or name.endswith((".yaml", ".yml")):
            raise ValueError(f"`detector` '{name}' is for source 'detectron2', not 'detr'")
        if self.tiles >= self.count:
            raise ValueError(f"{self.tiles} `tiles` leave none of the {self.count} boxes to detect")
        if self.detector is None and self.count > 100:
            raise ValueError(f"`count` is {self.count}, but {name} proposes only 100 boxes")
        return self

    def details(self) -> str:
        boxes = f"{short_name(self.detector_name)}@{self.detector_side}x{self.count}"
        if self.tiles:
            boxes += f"(tiles={self.tiles})"
        if self.min_area:
            boxes += f"(min_area={self.min_area:g})"
        return f"{boxes}/{self.backbone.details()}"

    def parts(self) -> dict[str, FeatureSetSettings]:
        boxes = DetrBoxSettings(
            detector=self.detector_name, detector_size=self.detector_side, precision=self.precision
        )
        return super().parts() | {"boxes": boxes}

    def saw_coco(self) -> bool:
        return self.trained_on_coco is not False


@register(DetrBoxSettings)
class DetrBoxes(Extractor):
    def __init__(self, settings: DetrBoxSettings, device: torch.device) -> None:
        name = settings.detector
        model, inputs = load_transformers(
            name, settings.detector_size, "AutoModelForObjectDetection"
        )
        if model.config.model_type != "detr":
            raise ConfigError(f"`detector` '{name}' is a {model.config.model_type}, not a DETR")
        self.class_names = model.config.id2label
        self.detector = Network(model, model, inputs, settings.precision, device)
        super().__init__(settings, device, self.detector)
        if self.detector.dtype != torch.float32:  # one image's 100 queries leave the kernels idle
            self.batch_size = max(self.batch_size, 4)

    @staticmethod
    def fetch(settings: DetrBoxSettings) -> None:
        transformers_folder(settings.detector)

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        from torchvision.ops import box_convert  # slow to import, and planning needs none of it

        output = self.detector([image.pixels[0] for image in batch])
        # The last class is "no object".
        scores, classes = output.logits.float().cpu().softmax(-1)[..., :-1].max(-1)
        corners = box_convert(output.pred_boxes.float().cpu(), "cxcywh", "xyxy").clamp(0, 1)
        found = []
        for n, image in enumerate(batch):
            best = scores[n].argsort(descending=True, stable=True)
            values, boxes = scores[n, best, None].numpy(), corners[n, best].numpy()
            labels = [self.class_names[label] for label in classes[n, best].tolist()]
            in_pixels = to_pixels(boxes, image.size)
            found.append(ImageFeatures.padded(values, in_pixels, len(best), image.size, labels))
        return found


@register(DetrSettings)
def detr_regions(
    settings: DetrSettings, backbone: ImageFeatures, detected: ImageFeatures
) -> ImageFeatures:
    from torchvision.ops import box_area, nms

    boxes = torch.from_numpy(detected.box_shares)
    (large,) = torch.where(box_area(boxes) >= settings.min_area)
    # By rank, since stored scores are in half precision and would tie.
    best = large[nms(boxes[large], -large.float(), _SAME_REGION)][: settings.count - settings.tiles]
    boxes, labels = boxes[best], [detected.labels[rank] for rank in best.tolist()]
    if settings.tiles or not len(boxes):  # more tiles take any slots that are left
        boxes = torch.cat([boxes, tiles(settings.count - len(boxes))])
    labels += [""] * (len(boxes) - len(labels))
    return pooled_regions(backbone, boxes, settings.count, labels)
