"""What the settings of all model families share. Each family's own are in its file."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from pydantic import PositiveInt, SerializeAsAny

from attncap.config.base import Settings, Share
from attncap.config.registry import FAMILIES, EntrySettings


class Shape(Settings):
    """What a model must know of its data before it can be built."""

    vocabulary: PositiveInt
    width: PositiveInt
    grid: tuple[PositiveInt, PositiveInt] | None = None
    saliency_width: PositiveInt | None = None


class Tokeniser(Protocol):
    """Between text and positions in `pieces`. A space before a word is part of its text."""

    pieces: list[str]

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


class DecoderSettings(EntrySettings):
    registry = FAMILIES
    needs_boxes: ClassVar[bool] = False  # whether `Features.boxes` is filled in
    attends: ClassVar[bool] = True  # if not, `Output.attention` is None

    family: str
    hidden_size: PositiveInt = 512
    dropout: Share = 0.5
    input_dropout: Share = 0.0
    normalise_features: bool = False

    @property
    def needs_saliency(self) -> bool:
        return False

    @property
    def needs_grid(self) -> bool:
        return False

    @property
    def networks(self) -> list[str]:
        """The pretrained networks that its constructor loads: names on the hub, or folders."""
        return []

    def tokeniser(self) -> Tokeniser:
        """For a family that brings its own, in place of the training captions' words."""
        raise NotImplementedError

    @property
    def has_tokeniser(self) -> bool:
        return type(self).tokeniser is not DecoderSettings.tokeniser

    def signature(self) -> dict[str, str]:
        """Whatever of this family changes how captions are decoded."""
        return {}


class LstmSettings(DecoderSettings):
    word_size: PositiveInt = 512
    attention_size: PositiveInt = 512


ModelSettings = SerializeAsAny[DecoderSettings]


def as_stored(model: dict[str, Any]) -> dict[str, Any]:
    """A stored model's settings, with those that it predates set to what it was trained with."""
    if model.get("family") == "updown" and model.get("saliency"):
        return {"saliency_slot": "relu"} | model
    return model
