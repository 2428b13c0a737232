"""Regions pooled from a backbone's map, in boxes that DETR finds or that are fixed."""

import itertools
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert, nms

from attncap.config.features import RegionSettings
from attncap.errors import ConfigError
from attncap.features.backbones import load_transformers
from attncap.features.batching import Extractor, Prepared
from attncap.features.grids import GridExtractor, cells, to_pixels
from attncap.features.network import Network
from attncap.features.store import ImageFeatures

# Two of DETR's boxes that overlap more than this are one region.
_SAME_REGION = 0.7
# RoIAlign's usual 7 x 7 bins, with 2 x 2 samples in each.
_SAMPLES = 14


class _PooledRegions(Extractor):
    def __init__(self, settings: RegionSettings, device: torch.device, *detector: Network) -> None:
        assert settings.backbone is not None
        self.count = settings.count
        self.grid = GridExtractor(settings.backbone, device)
        super().__init__(device, [self.grid.backbone, *detector])

    @abstractmethod
    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        """Up to `count` boxes for each image, on the CPU, as shares of its width and height."""

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        maps = self.grid.maps(batch).float()
        features = []
        for image, own_map, boxes in zip(batch, maps, self.find_boxes(batch), strict=True):
            values = pool_boxes(own_map, boxes).half().cpu().numpy()
            in_pixels = to_pixels(boxes.numpy(), image.size)
            features.append(ImageFeatures.padded(values, in_pixels, self.count, image.size))
        return features


class FixedBoxes(_PooledRegions):
    """The same boxes for every image: tilings from coarse to fine."""

    def __init__(self, settings: RegionSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        first = [(1, 1), (2, 2), (3, 3), (4, 4), (3, 1), (1, 3)]  # 36 boxes
        tilings = itertools.chain(first, ((side, side) for side in itertools.count(5)))
        boxes = itertools.chain.from_iterable(cells(*tiling) for tiling in tilings)
        self.boxes = torch.from_numpy(np.stack(list(itertools.islice(boxes, self.count)))).float()

    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        return [self.boxes] * len(batch)


class DetrRegions(_PooledRegions):
    """DETR's most confident distinct boxes, whatever their class."""

    def __init__(self, settings: RegionSettings, device: torch.device) -> None:
        name = settings.detector_name
        model, inputs = load_transformers(
            name, settings.detector_side, "AutoModelForObjectDetection"
        )
        if model.config.model_type != "detr":
            raise ConfigError(f"`detector` '{name}' is a {model.config.model_type}, not a DETR")
        self.detector = Network(model, model, inputs, settings.precision, device)
        super().__init__(settings, device, self.detector)

    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        output = self.detector([image.pixels[1] for image in batch])
        found = []
        for logits, centred in zip(
            output.logits.float().cpu(), output.pred_boxes.float().cpu(), strict=True
        ):
            scores = logits.softmax(-1)[:, :-1].amax(-1)  # the last class is "no object"
            boxes = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1)
            found.append(boxes[nms(boxes, scores, _SAME_REGION)[: self.count]])
        return found


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """The mean of RoIAlign's bins: a map [rows, columns, D] and boxes [N, 4] give [N, D].

    That mean is linear in the map and separable, so it is one product with a weight for each cell.
    """
    rows, columns, _ = feature_map.shape
    x1, y1, x2, y2 = boxes.unbind(1)
    weights = _axis_weights(y1, y2, rows)[:, :, None] * _axis_weights(x1, x2, columns)[:, None, :]
    return weights.flatten(1).to(feature_map.device) @ feature_map.flatten(0, 1)


def _axis_weights(start: Tensor, end: Tensor, length: int) -> Tensor:
    """[N, length]: each cell's share in the linear interpolation of evenly spread samples."""
    steps = (torch.arange(_SAMPLES) + 0.5) / _SAMPLES
    places = (start[:, None] + (end - start)[:, None] * steps) * length - 0.5
    distances = places.clamp(0, length - 1)[:, :, None] - torch.arange(length)
    return (1 - distances.abs()).clamp(min=0).mean(1)
