"""Settings of each kind of feature. A model file carries them, to caption new photos."""

from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from attncap.config.base import Precision, Settings

# Each detector's default network, and the side in pixels that it sees.
_DETECTORS = {
    "detr": ("facebook/detr-resnet-50", 320),
    "detectron2": ("COCO-Detection/faster_rcnn_R_101_C4_3x", 600),
}
_ZOO_FOLDERS = ("COCO-", "LVISv", "Detectron1-Comparisons/", "PascalVOC-Detection/")

Side = Annotated[int, Field(ge=16, le=4096)]
Text = Annotated[str, Field(min_length=1)]
MatchBy = Literal["auto", "id", "file"]


class _SourceSettings(Settings):
    """Drops the keys of other sources, which an overlay that changes `source` leaves behind."""

    own_keys: ClassVar[dict[str, set[str]]]

    @model_validator(mode="before")
    @classmethod
    def _drop_keys_of_other_sources(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        source = str(values.get("source", cls.model_fields["source"].default))
        others = set().union(*cls.own_keys.values()) - cls.own_keys.get(source, set())
        return {key: value for key, value in values.items() if key not in others}


class GridSettings(_SourceSettings):
    own_keys: ClassVar = {"timm": {"weights"}}

    kind: Literal["grid"] = "grid"
    source: Literal["timm", "transformers"] = "timm"
    network: Text = "resnet50.a1_in1k"
    weights: Text | None = None  # a file or an address, in place of the network's own
    image_size: Side = 224
    pool_to: PositiveInt | None = None
    precision: Precision = "auto"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "://" in self.network:
            raise ValueError("`network` is a name or a folder; an address goes in `weights`")
        if self.source == "transformers" and self.network == "resnet50.a1_in1k":
            raise ValueError(
                "source 'transformers' needs its own `network`, such as facebook/dinov2-small"
            )
        return self


class RegionSettings(_SourceSettings):
    own_keys: ClassVar = {
        "detr": {"backbone", "detector", "detector_size", "precision"},
        "fixed_boxes": {"backbone"},
        "detectron2": {"detector", "detector_size", "weights", "precision"},
        "imported": {"files", "match_by"},
    }

    kind: Literal["regions"] = "regions"
    source: Literal["detr", "fixed_boxes", "detectron2", "imported"] = "detr"
    count: PositiveInt = 36
    # The grid that `detr` and `fixed_boxes` pool from. In a config it is a feature set's name.
    backbone: GridSettings | None = None
    detector: Text | None = None
    detector_size: Side | None = None
    weights: Text | None = None
    files: list[Path] = Field(default_factory=list)
    match_by: MatchBy = "auto"
    # Whether the detector saw COCO's boxes, where its name does not tell.
    trained_on_coco: bool | None = None
    precision: Precision = "auto"  # the detector's; the backbone has its own

    @property
    def detector_name(self) -> str:
        return self.detector or _DETECTORS[self.source][0]

    @property
    def detector_side(self) -> int:
        return self.detector_size or _DETECTORS[self.source][1]

    @property
    def from_model_zoo(self) -> bool:
        return self.source == "detectron2" and self.detector_name.startswith(_ZOO_FOLDERS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source in ("detr", "fixed_boxes") and self.backbone is None:
            raise ValueError(f"source '{self.source}' needs a `backbone`: the grid to pool from")
        if self.source == "imported" and not self.files:
            raise ValueError("source 'imported' needs `files`: the TSV files to read")
        if self.source not in _DETECTORS:
            return self
        name = self.detector_name
        for_detectron2 = name.startswith(_ZOO_FOLDERS) or name.endswith((".yaml", ".yml"))
        if self.source == "detr" and for_detectron2:
            raise ValueError(f"`detector` '{name}' is for source 'detectron2', not 'detr'")
        if self.source == "detr" and self.detector is None and self.count > 100:
            raise ValueError(f"`count` is {self.count}, but {name} proposes only 100 boxes")
        if self.source == "detectron2" and not for_detectron2:
            raise ValueError(
                f"`detector` '{name}' is neither a name in detectron2's model zoo nor a .yaml "
                f"file; null gives {_DETECTORS['detectron2'][0]}"
            )
        if self.from_model_zoo and not ("rcnn" in name and "_C4" in name):
            raise ValueError(f"`detector` '{name}' is not an R-CNN with a C4 head")
        if self.source == "detectron2" and not self.from_model_zoo and self.weights is None:
            raise ValueError(f"`detector` '{name}' is your own config, so it needs `weights`")
        return self


class SaliencySettings(_SourceSettings):
    own_keys: ClassVar = {
        "dino": {"network", "image_size", "precision"},
        "folder": {"folder", "match_by"},
    }

    kind: Literal["saliency"] = "saliency"
    source: Literal["dino", "folder"] = "dino"
    network: Text = "facebook/dinov2-small"
    image_size: Side = 224
    folder: Path | None = None
    match_by: MatchBy = "auto"
    precision: Precision = "auto"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source == "folder" and self.folder is None:
            raise ValueError("source 'folder' needs `folder`: where the maps lie")
        return self


FeatureSettings = Annotated[
    GridSettings | RegionSettings | SaliencySettings, Field(discriminator="kind")
]


def describe(settings: FeatureSettings) -> str:
    """A short name for signatures. It holds no folder, so it is the same on every machine."""
    if isinstance(settings, GridSettings):
        return f"grid/{_describe_grid(settings)}"
    if isinstance(settings, SaliencySettings):
        if settings.folder is not None:
            return f"saliency/folder:{settings.folder.name}"
        return f"saliency/{_short(settings.network)}@{settings.image_size}"
    if settings.source == "imported":
        first, more = settings.files[0].name, len(settings.files) - 1
        return f"regions/imported:{first}{f'+{more}' if more else ''}x{settings.count}"
    if settings.source == "fixed_boxes":
        boxes = f"fixed_boxes@{settings.count}"
    else:
        detector = _short(settings.detector_name, settings.weights)
        boxes = f"{detector}@{settings.detector_side}x{settings.count}"
    pooled_from = f"/{_describe_grid(settings.backbone)}" if settings.backbone else ""
    return f"regions/{boxes}{pooled_from}"


def trained_on_coco(settings: FeatureSettings) -> bool:
    """Whether the detector has seen the boxes of most of Karpathy's COCO test images."""
    if not isinstance(settings, RegionSettings):
        return False
    if settings.trained_on_coco is not None:
        return settings.trained_on_coco
    if settings.from_model_zoo:
        return not settings.detector_name.startswith("PascalVOC")
    return settings.source == "detr"


def _describe_grid(grid: GridSettings) -> str:
    pooled = f":{grid.pool_to}x{grid.pool_to}" if grid.pool_to else ""
    return f"{_short(grid.network, grid.weights)}@{grid.image_size}{pooled}"


def _short(network: str, weights: str | None = None) -> str:
    name = PurePath(network).name.removesuffix(".yaml").removesuffix(".yml")
    return f"{name}({PurePath(weights.partition('?')[0]).name})" if weights else name
