"""From a variant's entry in the config to everything that defines it."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field, NonNegativeInt

from attncap.config.base import Name, Settings
from attncap.config.checking import checked, merge, suggest
from attncap.config.registry import FAMILIES
from attncap.config.training import DecodingSettings, Recipe
from attncap.errors import ConfigError

# A self-critical stage takes these from the run that it follows.
KEPT_FROM_PARENT = {"precision", "processes", "validation"}

Section = dict[str, Any]


class Sections(Settings):
    """Partial settings. They are checked once they have been merged."""

    model: Section = Field(default_factory=dict)
    vocabulary: Section = Field(default_factory=dict)
    training: Section = Field(default_factory=dict)
    decoding: Section = Field(default_factory=dict)


class Defaults(Sections):
    self_critical: Section = Field(default_factory=dict)


class Entry(Sections):
    extends: Name | None = None
    follows: Name | None = None
    ensemble: list[Name] | None = Field(default=None, min_length=2)
    features: Name | None = None
    saliency: Name | None = None
    seeds: list[NonNegativeInt] | None = Field(default=None, min_length=1)


@dataclass(frozen=True)
class Layer:
    """One source of settings: the preset, or the config above it."""

    defaults: Defaults
    entries: dict[str, Entry]


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    features: str
    saliency: str | None
    parent: str | None
    decoding: DecodingSettings


@dataclass(frozen=True)
class Ensemble:
    members: list[str]
    decoding: DecodingSettings


class Resolver:
    """Later sources win: within a layer, the defaults and then each entry from the oldest on."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.entries = layers[-1].entries

    def resolve(self, name: str, waiting: tuple[str, ...] = ()) -> Trained | Ensemble:
        lineage = self._lineage(name, waiting)
        waiting = (*waiting, name)
        members, parent = self._last(lineage, "ensemble"), self._last(lineage, "follows")
        if members:
            self._refuse(
                lineage, "it is an ensemble", "follows", "features", "saliency", *_RECIPE_KEYS
            )
            return self._ensemble(name, lineage, [self._trained(m, waiting) for m in members])
        if parent:
            self._refuse(lineage, f"it follows {parent}", "features", "saliency", *_RECIPE_KEYS[:2])
            return self._self_critical(name, lineage, parent, self._trained(parent, waiting))
        return self._from_scratch(name, lineage)

    def _from_scratch(self, name: str, lineage: list[str]) -> Trained:
        where, features = f"variants.{name}", self._last(lineage, "features") or "grid"
        family = self._merged(lineage, "model").get("family")
        if not isinstance(family, str) or not FAMILIES.get(family):
            raise ConfigError(
                f"{where}.model.family: {family!r} is not one of {', '.join(FAMILIES.all())}; "
                "a variant needs a family (your own goes under `plugins`), "
                "or one of `extends`, `follows` and `ensemble`"
            )
        sections = {
            "model": self._merged(lineage, "model", only=set(FAMILIES[family].model_fields)),
            "vocabulary": self._merged(lineage, "vocabulary"),
            "training": self._merged(lineage, "training"),
        }
        recipe = checked(Recipe, sections, where)
        if recipe.training.objective == "self_critical":
            raise ConfigError(f"{where}: self-critical training needs `follows`, a model to tune")
        maps = self._last(lineage, "saliency") or "saliency"
        decoding = checked(DecodingSettings, self._merged(lineage, "decoding"), f"{where}.decoding")
        return Trained(
            recipe, features, maps if recipe.model.needs_saliency else None, None, decoding
        )

    def _self_critical(self, name: str, lineage: list[str], parent: str, base: Trained) -> Trained:
        training = merge(
            base.recipe.training.model_dump(include=KEPT_FROM_PARENT),
            {"objective": "self_critical"},
            self._merged(lineage, "training", defaults="self_critical"),
        )
        where = f"variants.{name}"
        recipe = checked(Recipe, {**base.recipe.model_dump(), "training": training}, where)
        decoding = self._decoding(name, lineage, base)
        return Trained(recipe, base.features, base.saliency, parent, decoding)

    def _ensemble(self, name: str, lineage: list[str], members: list[Trained]) -> Ensemble:
        if len({member.recipe.vocabulary for member in members}) > 1:
            raise ConfigError(f"variants.{name}.ensemble: its members' vocabularies differ")
        return Ensemble(self._last(lineage, "ensemble"), self._decoding(name, lineage, members[0]))

    def _decoding(self, name: str, lineage: list[str], base: Trained) -> DecodingSettings:
        own = (entry.decoding for entry in self._entries(lineage))
        settings = merge(base.decoding.model_dump(), *own)
        return checked(DecodingSettings, settings, f"variants.{name}.decoding")

    def _trained(self, name: str, waiting: tuple[str, ...]) -> Trained:
        variant = self.resolve(name, waiting)
        if isinstance(variant, Ensemble):
            raise ConfigError(f"variants.{waiting[-1]}: '{name}' is an ensemble, not one model")
        return variant

    def _lineage(self, name: str, waiting: tuple[str, ...]) -> list[str]:
        if name in waiting:
            raise ConfigError(f"variants depend on each other: {' -> '.join([*waiting, name])}")
        if name not in self.entries:
            raise ConfigError(
                f"variants.{waiting[-1]}: unknown variant '{name}'{suggest(name, self.entries)}"
            )
        older = self.entries[name].extends
        return [*(self._lineage(older, (*waiting, name)) if older else []), name]

    def _entries(self, lineage: list[str], layers: list[Layer] | None = None) -> list[Entry]:
        return [
            layer.entries[name]
            for layer in layers or self.layers
            for name in lineage
            if name in layer.entries
        ]

    def _last(self, lineage: list[str], key: str) -> Any:
        values = (getattr(entry, key) for entry in reversed(self._entries(lineage)))
        return next((value for value in values if value), None)

    def _merged(
        self, lineage: list[str], key: str, defaults: str = "", only: set[str] | None = None
    ) -> Section:
        sources = []
        for layer in self.layers:
            shared = getattr(layer.defaults, defaults or key)
            sources.append({k: v for k, v in shared.items() if only is None or k in only})
            sources += [getattr(entry, key) for entry in self._entries(lineage, [layer])]
        return merge(*sources)

    def _refuse(self, lineage: list[str], reason: str, *keys: str) -> None:
        for key in keys:
            if self._last(lineage, key):
                raise ConfigError(f"variants.{lineage[-1]}.{key} cannot be set: {reason}")


_RECIPE_KEYS = ("model", "vocabulary", "training")
