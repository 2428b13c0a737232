"""Regions from a detectron2 Faster R-CNN with a C4 head, by the recipe of Anderson et al."""

import importlib
import pickle
import warnings
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
import yaml
from PIL import Image
from pydantic import model_validator
from safetensors.torch import load_file
from torch import Tensor

from attncap.config.base import Precision
from attncap.config.features import RegionSettings, Side, Text, short_name
from attncap.config.registry import register
from attncap.errors import ConfigError, InputError, MissingDependencyError
from attncap.features.backbones import UNREADABLE, brief
from attncap.features.extractor import Extractor, Prepared
from attncap.features.hub import local_file
from attncap.features.store import ImageFeatures
from attncap.util import runtime
from attncap.util.digests import note

_LONG_TO_SHORT = 1000 / 600
_PROPOSALS = 300
_DEFAULT = "COCO-Detection/faster_rcnn_R_101_C4_3x"
_ZOO_FOLDERS = ("COCO-", "LVISv", "Detectron1-Comparisons/", "PascalVOC-Detection/")
_SUPPRESSION = 0.3

# About detectron2's own code, and nothing that a user can act on.
warnings.filterwarnings("ignore", message="torch.meshgrid|pkg_resources is deprecated")


class Detectron2Settings(RegionSettings):
    source: Literal["detectron2"] = "detectron2"
    detector: Text | None = None
    detector_size: Side | None = None
    weights: Text | None = None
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

    @model_validator(mode="after")
    def _check(self) -> Self:
        name = self.detector_name
        if not self.from_model_zoo and not name.endswith((".yaml", ".yml")):
            raise ValueError(
                f"`detector` '{name}' is neither a name in detectron2's model zoo nor a .yaml "
                f"file; null gives {_DEFAULT}"
            )
        if self.from_model_zoo and not ("rcnn" in name and "_C4" in name):
            raise ValueError(f"`detector` '{name}' is not an R-CNN with a C4 head")
        if not self.from_model_zoo and self.weights is None:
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
        from detectron2.modeling import build_model

        config.MODEL.DEVICE = "cpu"
        rpn = config.MODEL.RPN
        rpn.POST_NMS_TOPK_TEST = max(settings.count, min(rpn.POST_NMS_TOPK_TEST, _PROPOSALS))
        self.model = build_model(config).eval().requires_grad_(False)
        _load_weights(self.model, weights)
        self.model.to(device)
        self.wants_bgr = config.INPUT.FORMAT == "BGR"
        self.dtype = runtime.compute_dtype(settings.precision, device)
        # Batches of one: padding an image to its neighbour's shape would change its features.
        super().__init__(settings, device)

    @staticmethod
    def fetch(settings: Detectron2Settings) -> None:
        detector_files(settings)

    def prepare(self, image: Image.Image) -> Prepared:
        side = self.settings.detector_side
        scale = min(side / min(image.size), side * _LONG_TO_SHORT / max(image.size))
        width, height = (max(1, int(length * scale + 0.5)) for length in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return Prepared(image.size, ((pixels[:, :, ::-1] if self.wants_bgr else pixels).copy(),))

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        return [self._regions(image) for image in batch]

    def _regions(self, image: Prepared) -> ImageFeatures:
        from detectron2.structures import Boxes

        model, heads = self.model, self.model.roi_heads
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
        crops = heads.pooler([maps[name] for name in heads.in_features], [Boxes(boxes)])
        with runtime.autocast(self.device, self.dtype):
            values = heads.res5(crops).float().mean((2, 3))
        scores = heads.box_predictor(values)[0].softmax(-1)[:, :-1]  # the last is background
        boxes = boxes.cpu()
        best = best_boxes(boxes, scores.cpu(), self.settings.count)
        to_original = np.tile([image.size[0] / width, image.size[1] / height], 2)
        return ImageFeatures.padded(
            values[best].cpu().numpy(),
            boxes[best].numpy() * to_original,
            self.settings.count,
            image.size,
        )


def best_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Rank boxes [N, 4] by their best score [N, classes] in a class that did not suppress them."""
    from torchvision.ops import nms

    confidence = torch.full((len(boxes),), -1.0)
    for column in scores.T.contiguous():
        kept = nms(boxes, column, _SUPPRESSION)
        confidence[kept] = torch.maximum(confidence[kept], column[kept])
    order = confidence.argsort(descending=True, stable=True)
    return order[confidence[order] >= 0][:count]


def detector_files(settings: Detectron2Settings) -> tuple[Any, Path]:
    """The detector's config, and its weights on disk."""
    try:
        package = importlib.import_module("detectron2")
        from detectron2.config import get_cfg
        from detectron2.utils.file_io import PathManager
    except ImportError as error:
        raise MissingDependencyError(
            f"regions from source 'detectron2' need detectron2 ({error}). It is not on PyPI: "
            "install it with `micromamba install -c conda-forge detectron2` (or conda), "
            "or choose `source: detr`"
        ) from error
    PathManager.set_logging(False)  # some iopath releases print a traceback from their event log
    name, weights = settings.detector_name, settings.weights
    path = Path(name).expanduser()
    if settings.from_model_zoo:
        name = name.removesuffix(".yaml") + ".yaml"
        path = Path(package.__path__[0], "model_zoo", "configs", name)
    if not path.is_file():
        raise ConfigError(f"`detector` '{name}' is neither a file nor in detectron2's model zoo")
    config = get_cfg()
    config.set_new_allowed(True)  # forks of detectron2 add keys, for attributes above all
    try:
        # The zoo's files come with the library. A user's file may not build Python objects.
        config.merge_from_file(str(note(path)), allow_unsafe=settings.from_model_zoo)
    except (OSError, ValueError, KeyError, AssertionError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"{path}: not a detectron2 config ({brief(error)})") from error
    if config.MODEL.META_ARCHITECTURE != "GeneralizedRCNN" or (
        config.MODEL.ROI_HEADS.NAME != "Res5ROIHeads"
    ):
        raise ConfigError(f"`detector` '{name}' is not an R-CNN with a C4 head (Res5ROIHeads)")
    config.MODEL.MASK_ON = False
    return config, local_file(weights or _zoo_address(name))


def _zoo_address(name: str) -> str:
    try:
        from detectron2.model_zoo import get_checkpoint_url

        return get_checkpoint_url(name)
    except (ImportError, RuntimeError) as error:
        raise ConfigError(f"no address for '{name}' ({brief(error)}); give `weights`") from error


class _ArraysOnly(pickle.Unpickler):
    """The zoo's .pkl files hold NumPy arrays. Anything else in a pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core")
        if f"{module}.{name}" not in {
            "_codecs.encode",
            "collections.OrderedDict",
            "numpy.dtype",
            "numpy.ndarray",
            "numpy.core.multiarray._reconstruct",
            "numpy.core.multiarray.scalar",
            "numpy.core.numeric._frombuffer",
        }:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays are read")
        if hasattr(np, "_core"):
            module = module.replace("numpy.core", "numpy._core")
        return super().find_class(module, name)


def _load_weights(model: torch.nn.Module, path: Path) -> None:
    try:
        if path.suffix == ".pkl":
            with path.open("rb") as file:
                stored = _ArraysOnly(file, encoding="latin1").load()
        elif path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        stored = stored.get("model", stored)
        # detectron2's own loader only warns of what is missing, and leaves it random.
        if missing := [name for name in model.state_dict() if name not in stored]:
            raise ValueError(f"{len(missing)} are missing, such as {missing[0]}")
        model.load_state_dict({name: torch.as_tensor(stored[name]) for name in model.state_dict()})
    except (*UNREADABLE, AttributeError, TypeError) as error:
        raise InputError(f"{path}: not weights of this detector ({brief(error)})") from error
