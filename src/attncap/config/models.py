"""Settings of each model family. `family` names its file in `attncap.models`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from attncap.config.base import Settings, Share


class Shape(Settings):
    """What a model must know of its data before it can be built."""

    vocabulary: PositiveInt
    width: PositiveInt
    grid: tuple[PositiveInt, PositiveInt] | None = None
    saliency_width: PositiveInt | None = None


class DecoderSettings(Settings):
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


class LstmSettings(DecoderSettings):
    word_size: PositiveInt = 512
    attention_size: PositiveInt = 512


class HardAttentionSettings(Settings):
    reinforce_weight: NonNegativeFloat = 0.1
    entropy_weight: NonNegativeFloat = 0.002
    expectation_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    reward: Literal["mean", "sum"] = "mean"
    decode: Literal["expectation", "most_likely"] = "expectation"


class ShowAttendTellSettings(LstmSettings):
    family: Literal["show_attend_tell"] = "show_attend_tell"
    attention: Literal["soft", "hard", "none"] = "soft"
    project_to: PositiveInt | None = None
    doubly_stochastic: NonNegativeFloat = 0.0
    hard: HardAttentionSettings = HardAttentionSettings()


class AdaptiveSettings(LstmSettings):
    family: Literal["adaptive"] = "adaptive"
    sentinel: bool = True
    sentinel_handicap: NonNegativeFloat = 3.0


class UpDownSettings(LstmSettings):
    family: Literal["updown"] = "updown"
    project_to: PositiveInt | None = None
    one_layer: bool = False
    sentinel: bool = False
    saliency: bool = False
    arnet: Literal["none", "attention", "language", "both"] = "none"
    arnet_weight: NonNegativeFloat = 0.005

    @property
    def needs_saliency(self) -> bool:
        return self.saliency

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.one_layer and self.sentinel:
            raise ValueError(
                "one_layer cannot have the sentinel: the LSTM would need the attention first, "
                "and the attention the LSTM"
            )
        if self.one_layer and self.arnet in ("language", "both"):
            raise ValueError(f"one_layer has no language LSTM for arnet: {self.arnet}")
        return self


class TransformerSettings(DecoderSettings):
    family: Literal["transformer"] = "transformer"
    dropout: Share = 0.1
    encoder_layers: NonNegativeInt = 6
    decoder_layers: PositiveInt = 6
    heads: PositiveInt = 8
    inner_size: PositiveInt = 2048
    spatial_cross_attention: bool = False

    @property
    def needs_grid(self) -> bool:
        return self.spatial_cross_attention

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.hidden_size % self.heads or self.hidden_size % 2:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be even and a multiple of heads "
                f"({self.heads})"
            )
        return self


ModelSettings = Annotated[
    ShowAttendTellSettings | AdaptiveSettings | UpDownSettings | TransformerSettings,
    Field(discriminator="family"),
]
