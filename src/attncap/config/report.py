"""Settings of the tables and pictures."""

from pydantic import Field, PositiveInt

from attncap.config.base import Name, Settings


class AblationSettings(Settings):
    baseline: Name = "updown"
    rows: list[Name] = Field(default_factory=list)


class ReportSettings(Settings):
    ablation: AblationSettings = AblationSettings()
    resamples: PositiveInt = 2000
    pictures: PositiveInt = 3
    gallery: PositiveInt = 12
    notes: list[str] = Field(default_factory=list)
