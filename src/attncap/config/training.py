"""Settings of the vocabulary, of training and of decoding."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from attncap.config.base import Precision, Settings, Share
from attncap.config.checking import checked
from attncap.config.models import ModelSettings

SAMPLING_KEYS = ("temperature", "top_k", "top_p", "consensus")
TRAINING_LENGTH, DECODING_LENGTH = 30, 20
# In tokens; `auto` follows the training captions.
Length = Annotated[int, Field(gt=0, le=10_000)] | Literal["auto"]


class VocabularySettings(Settings):
    # `auto` is 5, or less where that would leave much of a small corpus unknown.
    min_count: PositiveInt | Literal["auto"] = "auto"
    size: PositiveInt | None = None


class WordVectorSettings(Settings):
    source: Annotated[str, Field(min_length=1)]  # a GloVe file, or an encoder's name or folder
    frozen: bool = False

    @property
    def file(self) -> Path | None:
        path = Path(self.source).expanduser()
        return path if path.suffix.lower() in (".txt", ".vec") or path.is_file() else None


class FineTuningSettings(Settings):
    stages: NonNegativeInt = 1  # 0 trains the decoder alone, as a control
    learning_rate: PositiveFloat | Literal["auto"] = "auto"  # `auto` follows the weights' size
    crop: Annotated[float, Field(gt=0, le=1)] = 1  # the least share of each side that is kept


class DecodingSettings(Settings):
    beam: Annotated[int, Field(gt=0, le=1000)] = 3
    max_length: Length = DECODING_LENGTH
    min_length: PositiveInt | None = None
    prefix: str | None = None  # how every caption begins; both lengths count it
    length_normalisation: NonNegativeFloat = 0.0
    no_repeat_ngram: NonNegativeInt = 0

    # Any of these four draws captions at random, in place of beam search.
    temperature: PositiveFloat | None = None
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    consensus: Annotated[int, Field(ge=3, le=256)] | None = None  # draws to choose among
    seed: NonNegativeInt = 0

    @field_validator("min_length")
    @classmethod
    def _within_max_length(cls, least: int | None, info: ValidationInfo) -> int | None:
        if least and isinstance(most := info.data.get("max_length"), int) and least > most:
            raise ValueError(f"{least} is more than max_length, which is {most}")
        return least

    @model_serializer(mode="wrap")
    def _without_unused_constraints(self, dump: Any) -> dict[str, Any]:
        """Stored models are found by a digest of their settings, which these must not change."""
        return {k: v for k, v in dump(self).items() if v or k not in ("min_length", "prefix")}

    @property
    def samples(self) -> bool:
        return any(getattr(self, key) is not None for key in SAMPLING_KEYS)

    def signature(self) -> dict[str, str]:
        """The settings that decide the captions."""
        keys = ["length_normalisation", "max_length"]
        keys = [*SAMPLING_KEYS, "seed", keys[1]] if self.samples else ["beam", *keys]
        keys += [key for key in ("no_repeat_ngram", "min_length") if getattr(self, key)]
        values = {key: getattr(self, key) for key in keys if getattr(self, key) is not None}
        if self.prefix:  # a signature is one line, with bars between its fields
            values["prefix"] = " ".join(self.prefix.split()).replace("|", "%7C")
        return {key: f"{v:g}" if isinstance(v, float) else str(v) for key, v in values.items()}

    @property
    def limit(self) -> int:
        return DECODING_LENGTH if self.max_length == "auto" else self.max_length

    def fitted(self, length: int) -> Self:
        """With `length` in place of `auto`."""
        if self.max_length != "auto":
            return self
        return checked(type(self), self.model_dump() | {"max_length": length}, "decoding")


class TrainingSettings(Settings):
    objective: Literal["cross_entropy", "self_critical"] = "cross_entropy"
    label_smoothing: Share = 0.0
    unigram_bias: bool = False  # a new model's output starts at the words' frequencies
    samples: Annotated[int, Field(ge=2)] = 5
    max_length: Length = TRAINING_LENGTH

    epochs: PositiveInt = 8
    min_steps: NonNegativeInt = 0
    batch_images: PositiveInt = 20
    epoch_images: PositiveInt | None = None  # an epoch ends after so many, drawn anew each time

    optimiser: Literal["adam", "adamw", "adamax"] = "adam"
    learning_rate: PositiveFloat = 4e-4
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None
    schedule: Literal["constant", "one_cycle", "plateau", "inverse_sqrt"] = "constant"
    warmup_share: Share = 0.15
    warmup_steps: PositiveInt = 20000
    plateau_epochs: PositiveInt = 5
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.75
    stop_after: PositiveInt | None = None
    average_epochs: NonNegativeFloat = 0  # the span of the weights' moving average

    select_by: Literal["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"] = "Bleu_4"
    select_within: NonNegativeFloat = 0  # points below the best at which a later epoch still wins
    validation: DecodingSettings = DecodingSettings()

    precision: Precision | Literal["tf32"] = "auto"
    processes: PositiveInt = 1

    def epoch_batches(self, images: int) -> int:
        return math.ceil(min(images, self.epoch_images or images) / self.batch_images)


class Recipe(Settings):
    """All of a variant's settings that decide its weights."""

    model: ModelSettings
    vocabulary: VocabularySettings = VocabularySettings()
    training: TrainingSettings = TrainingSettings()
    frozen_words: bool = False
    fine_tuning: FineTuningSettings | None = None
