"""Regions from a detectron2 Faster R-CNN with a C4 head, by the recipe of Anderson et al."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field, model_validator
from torch import Tensor

from attncap.config.base import Precision
from attncap.config.features import RegionSettings, Side, Text, short_name
from attncap.config.registry import register
from attncap.errors import ConfigError, InputError
from attncap.features import visual_genome
from attncap.features.backbones import brief
from attncap.features.detector_config import read_detector_config, visual_genome_config
from attncap.features.detector_weights import load_weights
from attncap.features.extractor import Extractor, Prepared
from attncap.features.hub import local_file
from attncap.features.store import ImageFeatures
from attncap.util import runtime
from attncap.util.text import read_text

_LONG_TO_SHORT = 1000 / 600
_PROPOSALS = 300
_NMS_IOU = 0.3
_DEFAULT = "COCO-Detection/faster_rcnn_R_101_C4_3x"
_ZOO_FOLDERS = ("COCO-", "LVISv", "Detectron1-Comparisons/", "PascalVOC-Detection/")

# About detectron2's own code, and nothing that a user can act on.
warnings.filterwarnings("ignore", message="torch.meshgrid|pkg_resources is deprecated")


class Detectron2Settings(RegionSettings):
    source: Literal["detectron2"] = "detectron2"
    detector: Text | None = None
    detector_size: Side | None = None
    weights: Text | None = None
    weights_sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    classes: Text | None = None  # a file or an address with a name on each line
    precision: Precision = "auto"

    @property
    def detector_name(self) -> str:
        return self.detector or _DEFAULT

    @property
    def detector_side(self) -> int:
        return self.detector_size or 600

    @property
    def from_model_zoo(self) -> bool:
        return self.detector_name.startswith(_ZOO_FOLDERS)

    @property
    def is_visual_genome(self) -> bool:
        return self.detector == "visual_genome"

    @model_validator(mode="after")
    def _check(self) -> Self:
        name, is_custom = self.detector_name, not (self.from_model_zoo or self.is_visual_genome)
        if is_custom and not name.endswith((".yaml", ".yml")):
            raise ValueError(
                f"`detector` '{name}' is neither a name in detectron2's model zoo nor a .yaml "
                f"file nor visual_genome; null gives {_DEFAULT}"
            )
        if self.from_model_zoo and not ("rcnn" in name and "_C4" in name):
            raise ValueError(f"`detector` '{name}' is not an R-CNN with a C4 head")
        if is_custom and self.weights is None:
            raise ValueError(f"`detector` '{name}' is your own config, so it needs `weights`")
        return self

    def details(self) -> str:
        return f"{short_name(self.detector_name, self.weights)}@{self.detector_side}x{self.count}"

    def saw_coco(self) -> bool:
        by_name = self.from_model_zoo and not self.detector_name.startswith("PascalVOC")
        return by_name if self.trained_on_coco is None else self.trained_on_coco


@register(Detectron2Settings)
class FasterRcnnRegions(Extractor):
    """The best proposals after per-class suppression, each with the head's mean-pooled features."""

    def __init__(self, settings: Detectron2Settings, device: torch.device) -> None:
        config, weights = detector_files(settings)
        config.MODEL.DEVICE = "cpu"
        rpn = config.MODEL.RPN
        rpn.POST_NMS_TOPK_TEST = max(settings.count, min(rpn.POST_NMS_TOPK_TEST, _PROPOSALS))
        try:
            self.model = visual_genome.build_detector(config).eval().requires_grad_(False)
        except (KeyError, ValueError, AssertionError) as error:
            raise ConfigError(
                f"detectron2 cannot build `detector` '{settings.detector_name}' ({brief(error)})"
            ) from error
        try:
            load_weights(self.model, weights, visual_genome.is_from_caffe(config))
        except InputError as error:
            if not settings.weights or settings.detector not in (None, "visual_genome"):
                raise
            other = _DEFAULT if settings.is_visual_genome else "visual_genome"
            raise InputError(
                f"{error}. They were read as {settings.detector_name}'s; "
                f"if they are the other detector's, set `detector: {other}`"
            ) from error
        self.model.to(device)
        self.class_names = _class_names(settings, config)
        self.wants_bgr = config.INPUT.FORMAT == "BGR"
        self.dtype = runtime.compute_dtype(settings.precision, device)
        # Batches of one: padding an image to its neighbour's shape would change its features.
        super().__init__(settings, device)

    @staticmethod
    def fetch(settings: Detectron2Settings) -> None:
        config, _ = detector_files(settings)
        _class_names(settings, config)

    def prepare(self, image: Image.Image) -> Prepared:
        side = self.settings.detector_side
        scale = min(side / min(image.size), side * _LONG_TO_SHORT / max(image.size))
        width, height = (max(1, int(length * scale + 0.5)) for length in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return Prepared(image.size, ((pixels[:, :, ::-1] if self.wants_bgr else pixels).copy(),))

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        return [self._regions(image) for image in batch]

    def propose(self, image: Prepared) -> tuple[list[Tensor], Tensor]:
        """The backbone's maps, and boxes [N, 4] in the resized image."""
        model = self.model
        height, width, _ = image.pixels[0].shape
        pixels = torch.from_numpy(image.pixels[0]).permute(2, 0, 1).float()
        images = model.preprocess_image([{"image": pixels}])
        with runtime.autocast(self.device, self.dtype):
            maps = model.backbone(images.tensor)
        # Coordinates and scores need full precision.
        maps = {name: values.float() for name, values in maps.items()}
        (proposals,), _ = model.proposal_generator(images, maps)
        boxes = proposals.proposal_boxes.tensor
        if not len(boxes):
            boxes = boxes.new_tensor([[0, 0, width, height]])
        return [maps[name] for name in model.roi_heads.in_features], boxes

    def describe(self, maps: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes' features [N, D], and on the host their scores [N, classes]."""
        from detectron2.structures import Boxes

        heads = self.model.roi_heads
        crops = heads.pooler(maps, [Boxes(boxes)])
        with runtime.autocast(self.device, self.dtype):
            values = heads.res5(crops).float().mean((2, 3))
        scores = heads.box_predictor(values)[0].softmax(-1)[:, :-1]  # the last is background
        return values, scores.cpu()

    def _regions(self, image: Prepared) -> ImageFeatures:
        maps, boxes = self.propose(image)
        (values, scores), boxes = self.describe(maps, boxes), boxes.cpu()
        best = best_boxes(boxes, scores, self.settings.count)
        height, width, _ = image.pixels[0].shape
        to_original = np.tile([image.size[0] / width, image.size[1] / height], 2)
        names = self.class_names
        return ImageFeatures.padded(
            values[best].cpu().numpy(),
            boxes[best].numpy() * to_original,
            self.settings.count,
            image.size,
            [names[index] for index in scores[best].argmax(1).tolist()] if names else (),
        )


def detector_files(settings: Detectron2Settings) -> tuple[Any, Path]:
    """The detector's config, and its weights on disk."""
    name, weights, checksum = settings.detector_name, settings.weights, settings.weights_sha256
    if not settings.is_visual_genome:
        name = name.removesuffix(".yaml") + ".yaml" if settings.from_model_zoo else name
        config = read_detector_config(name, settings.from_model_zoo)
        return config, local_file(weights or _zoo_address(name), checksum)
    config = visual_genome_config()
    if weights is None:
        weights, checksum = visual_genome.WEIGHTS, checksum or visual_genome.WEIGHTS_SHA256
    return config, _visual_genome_file(weights, checksum, "weights")


def _visual_genome_file(place: str, checksum: str | None, key: str) -> Path:
    try:
        return local_file(place, checksum)
    except InputError as error:
        raise InputError(
            f"{error}. Name another copy in `{key}`, with `detector: visual_genome`, or go on with "
            f"the model zoo's detector, which was trained on COCO: `detector: {_DEFAULT}`"
        ) from error


def _class_names(settings: Detectron2Settings, config: Any) -> list[str]:
    """Empty if they are not known."""
    if settings.classes:
        path = local_file(settings.classes)
    elif settings.is_visual_genome:
        path = _visual_genome_file(visual_genome.CLASSES, visual_genome.CLASSES_SHA256, "classes")
    elif settings.from_model_zoo:
        from detectron2.data import MetadataCatalog

        names = MetadataCatalog.get(config.DATASETS.TRAIN[0]).get("thing_classes", [])
        return list(names) if len(names) == config.MODEL.ROI_HEADS.NUM_CLASSES else []
    else:
        return []
    # Visual Genome's lines go on with synonyms.
    names = [line.split(",")[0].strip() for line in read_text(path).split("\n") if line.strip()]
    if len(names) != (wanted := config.MODEL.ROI_HEADS.NUM_CLASSES):
        raise InputError(
            f"{path}: {len(names):,} lines of names, but the detector has {wanted:,} classes "
            "besides the background"
        )
    return names


def _zoo_address(name: str) -> str:
    try:
        from detectron2.model_zoo import get_checkpoint_url

        return get_checkpoint_url(name)
    except (ImportError, RuntimeError) as error:
        raise ConfigError(f"no address for '{name}' ({brief(error)}); give `weights`") from error


def best_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Rank boxes [N, 4] by their best score [N, classes] in a class that did not suppress them.

    All classes suppress at once. In each round, every class keeps its best remaining box.
    """
    from torchvision.ops import box_iou

    compatible = ~(box_iou(boxes, boxes).double() > _NMS_IOU).numpy()
    np.fill_diagonal(compatible, False)
    # [classes, N]; -1 once a box is kept or suppressed
    remaining = scores.nan_to_num().T.contiguous().numpy()
    confidence = np.full(len(boxes), -1, remaining.dtype)
    while len(remaining):
        kept, best = remaining.argmax(1), remaining.max(1)
        np.maximum.at(confidence, kept, best)
        # A class's later boxes score no higher, so most classes can soon change nothing.
        needed = max(0, np.sort(confidence)[-count:][0])
        matters = best >= needed
        remaining = np.where(compatible[kept[matters]], remaining[matters], -1)
    order = np.argsort(-confidence, kind="stable")
    return torch.from_numpy(order[confidence[order] >= 0][:count])
