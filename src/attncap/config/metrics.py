"""What the settings of all metrics share, and which metrics are measured."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from attncap.config.checking import checked
from attncap.config.registry import METRICS, EntrySettings

METRICS.built_in["chair"] = "attncap.metrics.chair"
STANDARD = ("bleu", "meteor", "rouge", "cider")
OF_MODELS = ("perplexity", "grounding")


class MetricSettings(EntrySettings):
    registry = METRICS
    # It is then fetched before any job starts, and scoring may take a GPU.
    needs_network: ClassVar[bool] = False

    name: str

    def located(self, folders: Sequence[Path], dataset: str = "") -> Self:
        """With any file that it needs and was not given, if that lies in the data's folders."""
        return self

    def signature(self) -> dict[str, str]:
        """Whatever two of its scores must share to be compared."""
        return {}


def resolve_metrics(
    further: Iterable[str] | Mapping[str, Any] = (), always: Iterable[str] = ()
) -> list[MetricSettings]:
    """The standard metrics, then further ones: names, or names with their settings."""
    chosen = dict.fromkeys([*STANDARD, *always, *further]) | (
        dict(further) if isinstance(further, Mapping) else {}
    )
    return [
        checked(MetricSettings, {**(settings or {}), "name": name}, f"metrics.{name}")
        for name, settings in chosen.items()
    ]
