"""Settings of the tables and pictures."""

from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from attncap.config.base import Name, Settings


class AblationSettings(Settings):
    baseline: Name = "updown"
    rows: list[Name] = Field(default_factory=list)


class PairSettings(Settings):
    """A difference to test: `variant` minus `against`."""

    variant: Name
    against: Name

    @model_validator(mode="after")
    def _two_variants(self) -> Self:
        if self.variant == self.against:
            raise ValueError(f"{self.variant} cannot be tested against itself")
        return self


class ClaimSettings(Settings):
    # The sentinel's ranking holds the `words` commonest words of those said `min_count` times.
    words: PositiveInt = 30
    min_count: PositiveInt = 5
    layout: PairSettings = PairSettings(variant="transformer_sca", against="transformer")


class MarginSettings(Settings):
    """Differences too small to matter. A real difference within one is negligible."""

    cider_points: PositiveFloat = 2
    perplexity_percent: PositiveFloat = 1


class ExampleSettings(Settings):
    """The figure of examples."""

    photos: list[str] = Field(default_factory=list)  # of the test split, by file name or id
    variants: list[Name] = Field(default_factory=list)  # unset, all


class ReportSettings(Settings):
    ablation: AblationSettings = AblationSettings()
    pairs: list[PairSettings] = Field(default_factory=list)
    claims: ClaimSettings = ClaimSettings()
    margins: MarginSettings = MarginSettings()
    examples: ExampleSettings = ExampleSettings()
    published: bool | None = None  # unset, the papers' rows stand under their own test split alone
    resamples: PositiveInt = 2000
    pictures: PositiveInt = 3
    gallery: PositiveInt = 12
    notes: list[str] = Field(default_factory=list)
    names: dict[Name, str] = Field(default_factory=dict)  # what people read, by variant
    columns: list[str] = Field(default_factory=list)

    @field_validator("names")
    @classmethod
    def _tell_variants_apart(cls, names: dict[str, str]) -> dict[str, str]:
        for variant, name in names.items():
            if not name.strip() or list(names.values()).count(name) > 1:
                raise ValueError(f"{variant} needs a name of its own, not '{name}'")
        return names

    def shown(self, variant: str) -> str:
        return self.names.get(variant, variant)

    def ablation_pairs(self, scored: list[str]) -> list[PairSettings]:
        baseline = self.ablation.baseline
        rows = [row for row in scored if row in self.ablation.rows and row != baseline]
        if baseline not in scored:
            return []
        return [PairSettings(variant=row, against=baseline) for row in rows]

    def further_pairs(self, scored: list[str]) -> list[PairSettings]:
        pairs = dict.fromkeys(self.pairs)
        return [pair for pair in pairs if pair.variant in scored and pair.against in scored]
