"""An experiment's named feature sets: the user's, laid over the preset's."""

from attncap.config.base import Settings
from attncap.config.checking import checked, merge, suggest
from attncap.config.features import DEFAULT_SOURCES, FeatureSettings
from attncap.config.registry import SOURCES
from attncap.config.variants import Section
from attncap.errors import ConfigError


class _FeatureSets(Settings):
    features: dict[str, FeatureSettings]


def resolve_feature_sets(
    preset: dict[str, Section], own: dict[str, Section]
) -> dict[str, FeatureSettings]:
    """Regions name the grid that they pool from, by default the one called `grid`."""
    if "grid" in own:  # whoever chooses the grid chooses it for regions too
        preset = {n: {k: v for k, v in s.items() if k != "backbone"} for n, s in preset.items()}
    sets = merge(preset, own)
    grids = {name: values for name, values in sets.items() if values.get("kind") == "grid"}
    checked(_FeatureSets, {"features": grids})
    for name, values in sets.items():
        backbone = values.get("backbone", "grid")
        source = str(values.get("source", DEFAULT_SOURCES.get(str(values.get("kind")))))
        if not (entry := SOURCES.get(source)):
            continue
        _refuse_ignored(name, source, own.get(name, {}))
        if "backbone" not in entry.model_fields or not isinstance(backbone, str):
            continue
        if backbone not in grids:
            raise ConfigError(
                f"features.{name}.backbone: no grid is called '{backbone}'"
                + suggest(backbone, grids)
            )
        sets[name] = {**values, "backbone": grids[backbone]}
    return checked(_FeatureSets, {"features": sets}).features


def _refuse_ignored(name: str, source: str, given: Section) -> None:
    """A preset's keys for another source are dropped. The user's own were meant to count."""
    for key, value in given.items():
        if value is None or key in SOURCES[source].model_fields:
            continue
        if others := [other for other, own in SOURCES.all().items() if key in own.model_fields]:
            raise ConfigError(
                f"features.{name}.{key} would be ignored by the source '{source}'; "
                f"remove it, or set `source` to {' or '.join(others)}"
            )
