"""What the settings of all feature sources share. Each source's own are in its file."""

from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from attncap.config.base import Precision, Settings
from attncap.config.registry import SOURCES, EntrySettings

DEFAULT_SOURCES = {"grid": "timm", "regions": "detr", "saliency": "dino"}

Side = Annotated[int, Field(ge=16, le=4096)]
Text = Annotated[str, Field(min_length=1)]
MatchBy = Literal["auto", "id", "file"]


class FeatureSetSettings(EntrySettings):
    """A model file carries these, to caption new photos."""

    registry = SOURCES
    # Its implementation is then a function that reads another tool's files, not an `Extractor`.
    reads_files: ClassVar[bool] = False
    in_one_shard: ClassVar[bool] = False
    # The model then holds its implementation's `remaining_layers`, to tune them.
    has_trainable_stages: ClassVar[bool] = False

    kind: Literal["grid", "regions", "saliency"]
    source: str

    @classmethod
    def entry_name(cls, values: dict[str, Any]) -> str:
        if "source" in values or not cls.model_fields["source"].is_required():
            return super().entry_name(values)
        if (kind := str(values.get("kind", cls.model_fields["kind"].default))) in DEFAULT_SOURCES:
            return DEFAULT_SOURCES[kind]
        raise ValueError(f"give a `source`, or a `kind` of {', '.join(DEFAULT_SOURCES)}")

    @model_validator(mode="before")
    @classmethod
    def _drop_keys_of_other_sources(cls, values: Any) -> Any:
        """An overlay that changes `source` leaves them behind."""
        if not hasattr(cls, "file") or not isinstance(values, dict):
            return values
        foreign, kind = values.keys() - cls.model_fields, cls.model_fields["kind"].default
        others = [entry.model_fields for entry in (SOURCES.all().values() if foreign else ())]
        foreign &= {key for fields in others if fields["kind"].default == kind for key in fields}
        return {key: value for key, value in values.items() if key not in foreign}

    def describe(self) -> str:
        """A short name for signatures. It holds no folder, so it is the same on every machine."""
        return f"{self.kind}/{self.details()}"

    def details(self) -> str:
        return self.source

    def inputs(self) -> list[Path]:
        """The user's own files that the features are read from."""
        return []

    def parts(self) -> "dict[str, FeatureSetSettings]":
        """The feature sets that this one is derived from, by role. Each is extracted only once.

        With any, its implementation is a function of these settings and one image's parts.
        """
        return {}

    def saw_coco(self) -> bool:
        """Whether a detector has seen the boxes of most of Karpathy's COCO test images."""
        return False


class GridSettings(FeatureSetSettings):
    kind: Literal["grid"] = "grid"


class BackboneSettings(GridSettings):
    network: Text
    image_size: Side = 224
    pool_to: Annotated[int, Field(gt=0, le=256)] | None = None
    precision: Precision = "auto"

    @model_validator(mode="after")
    def _network_is_no_address(self) -> Self:
        if "://" in self.network:
            raise ValueError("`network` is a name or a folder; an address goes in `weights`")
        return self

    def details(self) -> str:
        pooled = f":{self.pool_to}x{self.pool_to}" if self.pool_to else ""
        name = short_name(self.network, getattr(self, "weights", None))
        return f"{name}@{self.image_size}{pooled}"


class RegionSettings(FeatureSetSettings):
    kind: Literal["regions"] = "regions"
    count: Annotated[int, Field(gt=0, le=10_000)] = 36
    trained_on_coco: bool | None = None  # where the detector's name does not tell

    def saw_coco(self) -> bool:
        return bool(self.trained_on_coco)


class DerivedSettings(FeatureSetSettings):
    """Features that are pooled from a stored grid."""

    backbone: SerializeAsAny[GridSettings]  # in a config, the name of a feature set

    @model_validator(mode="after")
    def _backbone_is_a_network(self) -> Self:
        if self.backbone.reads_files or self.backbone.has_trainable_stages or self.backbone.parts():
            raise ValueError(
                f"`backbone` must be a network's own grid, not one of the source "
                f"'{self.backbone.source}'"
            )
        return self

    def parts(self) -> dict[str, FeatureSetSettings]:
        return {"backbone": self.backbone}


class PooledRegionSettings(DerivedSettings, RegionSettings):
    kind: Literal["regions"] = "regions"


class SaliencySettings(FeatureSetSettings):
    kind: Literal["saliency"] = "saliency"


class Weights(Settings):
    """Which weights an extractor had. The same name or path may hold others tomorrow."""

    digest: str
    revisions: dict[str, str] = Field(default_factory=dict)  # the hub's commit, by repository


FeatureSettings = SerializeAsAny[FeatureSetSettings]


def short_name(network: str, weights: str | None = None) -> str:
    name = PurePath(network).name.removesuffix(".yaml").removesuffix(".yml")
    return f"{name}({PurePath(weights.partition('?')[0]).name})" if weights else name
