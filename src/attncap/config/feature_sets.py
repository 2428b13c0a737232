"""An experiment's named feature sets: the user's, laid over the preset's."""

from attncap.config.base import Settings
from attncap.config.checking import checked, merge, suggest
from attncap.config.features import DEFAULT_SOURCES, FeatureSettings
from attncap.config.registry import SOURCES
from attncap.config.training import FineTuningSettings
from attncap.config.variants import Section, Trained
from attncap.errors import ConfigError


class _FeatureSets(Settings):
    features: dict[str, FeatureSettings]


def resolve_feature_sets(
    preset: dict[str, Section], given: dict[str, Section]
) -> dict[str, FeatureSettings]:
    """Regions name the grid that they pool from, by default the one called `grid`."""
    if "grid" in given:  # whoever chooses the grid chooses it for regions too
        preset = {n: {k: v for k, v in s.items() if k != "backbone"} for n, s in preset.items()}
    sets = merge({n: _still_suited(s, given.get(n, {})) for n, s in preset.items()}, given)
    grids = {name: values for name, values in sets.items() if values.get("kind") == "grid"}
    checked(_FeatureSets, {"features": {n: g for n, g in grids.items() if "backbone" not in g}})
    for name, values in sets.items():
        backbone = values.get("backbone", "grid")
        source = str(values.get("source", DEFAULT_SOURCES.get(str(values.get("kind")))))
        if not (entry := SOURCES.get(source)):
            continue
        _refuse_ignored(name, source, given.get(name, {}))
        if "backbone" not in entry.model_fields or not isinstance(backbone, str):
            continue
        if backbone not in grids:
            raise ConfigError(
                f"features.{name}.backbone: no grid is called '{backbone}'"
                + suggest(backbone, grids)
            )
        if "backbone" in grids[backbone]:
            raise ConfigError(
                f"features.{name}.backbone: '{backbone}' is itself pooled; name a network's grid"
            )
        sets[name] = {**values, "backbone": grids[backbone]}
    return _with_parts(checked(_FeatureSets, {"features": sets}).features)


def _with_parts(sets: dict[str, FeatureSettings]) -> dict[str, FeatureSettings]:
    """What regions are derived from, such as a detector's boxes, are feature sets too."""
    for name, settings in list(sets.items()):
        for role, part in settings.parts().items():
            if part not in sets.values() and sets.setdefault(f"{name}-{role}", part) != part:
                raise ConfigError(f"features.{name}-{role}: {name} needs this name; choose another")
    return sets


def _still_suited(preset: Section, given: Section) -> Section:
    """A preset's feature set, less the values that the user's choices leave no sense in."""
    unsuited = set()
    if "source" in given and given["source"] != preset.get("source"):
        unsuited |= {"detector", "count"}
    if given.get("weights"):  # alone, they are those of the source's own default
        unsuited.add("detector")
    if (count := str(given.get("count"))).isdecimal() and int(count) <= int(preset.get("tiles", 0)):
        unsuited.add("tiles")
    if preset.get("kind") == "saliency" and "network" in given:  # its patches may not fit
        unsuited.add("image_size")
    return {key: value for key, value in preset.items() if key not in unsuited}


def add_frozen_stages(name: str, variant: Trained, sets: dict[str, FeatureSettings]) -> None:
    """Fine-tuning reads a feature set of its own, which stops short of the tuned stages."""
    if not variant.tuned_grid or not (tuning := variant.recipe.fine_tuning):
        return
    if (grid := sets[variant.tuned_grid]).source != "timm":
        raise ConfigError(
            f"variants.{name}.fine_tune needs a grid of the source timm, but {variant.parent} "
            f"reads '{variant.tuned_grid}', of the source {grid.source}. Choose another "
            f"network, or leave {name} out of `run`"
        )
    stored = frozen_stages(grid, tuning)
    if sets.setdefault(variant.features, stored) != stored:
        raise ConfigError(f"features.{variant.features}: {name} needs this name; choose another")


def frozen_stages(grid: FeatureSettings, tuning: FineTuningSettings) -> FeatureSettings:
    return SOURCES["frozen_stages"](
        backbone=grid.model_dump(), tuned_stages=tuning.stages, from_pixels=tuning.crop < 1
    )


def _refuse_ignored(name: str, source: str, given: Section) -> None:
    """A preset's keys for another source are dropped. The user's own were meant to count."""
    for key, value in given.items():
        if key in SOURCES[source].model_fields or (key, value) == ("backbone", "grid"):
            continue
        others = {
            other: entry.model_fields[key].default
            for other, entry in SOURCES.all().items()
            if key in entry.model_fields
        }
        # A default asks for nothing.
        if others and value not in (None, [], *others.values()):
            raise ConfigError(
                f"features.{name}.{key} would be ignored by the source '{source}'; "
                f"remove it, or set `source` to {' or '.join(others)}"
            )
