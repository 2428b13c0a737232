"""DETR's most confident distinct boxes, whatever their class."""

from typing import Literal, Self

import torch
from pydantic import NonNegativeInt, model_validator
from torch import Tensor

from attncap.config.base import Precision, Share
from attncap.config.features import PooledRegionSettings, Side, Text, short_name
from attncap.config.registry import register
from attncap.errors import ConfigError
from attncap.features.backbones import load_transformers
from attncap.features.extractor import Prepared
from attncap.features.hub import transformers_folder
from attncap.features.network import Network
from attncap.features.pooling import PooledRegions, tiles

# Two of DETR's boxes that overlap more than this are one region.
_SAME_REGION = 0.7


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
        boxes += f"(tiles={self.tiles})" * bool(self.tiles)
        boxes += f"(min_area={self.min_area:g})" * bool(self.min_area)
        return f"{boxes}/{self.backbone.details()}"

    def saw_coco(self) -> bool:
        return self.trained_on_coco is not False


@register(DetrSettings)
class DetrRegions(PooledRegions):
    def __init__(self, settings: DetrSettings, device: torch.device) -> None:
        name = settings.detector_name
        model, inputs = load_transformers(
            name, settings.detector_side, "AutoModelForObjectDetection"
        )
        if model.config.model_type != "detr":
            raise ConfigError(f"`detector` '{name}' is a {model.config.model_type}, not a DETR")
        self.class_names = model.config.id2label
        self.detector = Network(model, model, inputs, settings.precision, device)
        super().__init__(settings, device, self.detector)

    @staticmethod
    def fetch(settings: DetrSettings) -> None:
        PooledRegions.fetch(settings)
        transformers_folder(settings.detector_name)

    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        return [boxes for boxes, _ in self.find_labelled_boxes(batch)]

    def find_labelled_boxes(self, batch: list[Prepared]) -> list[tuple[Tensor, list[str]]]:
        from torchvision.ops import box_convert, nms

        output = self.detector([image.pixels[1] for image in batch])
        found = []
        for logits, centred in zip(
            output.logits.float().cpu(), output.pred_boxes.float().cpu(), strict=True
        ):
            scores, classes = logits.softmax(-1)[:, :-1].max(-1)  # the last class is "no object"
            boxes = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1)
            large = (boxes[:, 2:] - boxes[:, :2]).prod(1) >= self.settings.min_area
            boxes, scores, classes = boxes[large], scores[large], classes[large]
            best = nms(boxes, scores, _SAME_REGION)[: self.count - self.settings.tiles]
            boxes, labels = boxes[best], [self.class_names[own] for own in classes[best].tolist()]
            if self.settings.tiles or not len(boxes):  # more tiles take any slots that are left
                boxes = torch.cat([boxes, tiles(self.count - len(boxes))])
            found.append((boxes, labels + [""] * (len(boxes) - len(labels))))
        return found
