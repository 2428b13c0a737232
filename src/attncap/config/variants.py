"""From a variant's entry in the config to everything that defines it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from attncap.config.base import Name, Settings
from attncap.config.checking import Model, Written, checked, merge, suggest
from attncap.config.registry import FAMILIES
from attncap.config.training import DecodingSettings, FineTuningSettings, Recipe, WordVectorSettings
from attncap.errors import ConfigError

# A self-critical stage takes these from the run that it follows.
KEPT_FROM_PARENT = {"precision", "processes", "validation"}
_NOT_INHERITED: dict[str, Any] = {"word_vectors": None, "file": None}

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
    file: Path | None = None  # the experiment's `from` sets it
    features: Name | None = None
    saliency: Name | None = None
    word_vectors: Section | None = None
    fine_tune: Section | None = None
    seeds: list[NonNegativeInt] | None = Field(default=None, min_length=1)
    sweep: Section | None = None
    predictions: list[Path] | None = Field(default=None, min_length=1)
    pretrained: str | None = None
    prompt: str | None = None
    processor: Section | None = None

    @field_validator("predictions", mode="before")
    @classmethod
    def _one_or_several(cls, files: Any) -> Any:
        return [files] if isinstance(files, str | Path) else files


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
    word_vectors: WordVectorSettings | None = None
    tuned_grid: str | None = None  # the grid whose frozen stages' output `features` holds
    file: Path | None = None  # it was trained elsewhere, and is taken as it is


@dataclass(frozen=True)
class Ensemble:
    members: list[str]
    decoding: DecodingSettings


@dataclass(frozen=True)
class Outside:
    """Another system, known only by its captions."""

    files: dict[int, Path]  # by seed


class ZeroShotSettings(Settings):
    pretrained: str  # a name on the hub, or a folder
    prompt: str = ""
    processor: Section = Field(default_factory=dict)  # options of the model's own processor
    beam: PositiveInt = 1
    max_length: PositiveInt = 40

    @field_validator("processor")
    @classmethod
    def _typed(cls, options: Section) -> Section:
        """`--config` gives `false` as text, and here no field's type says what it means."""
        return {
            key: cls._typed(v) if isinstance(v, dict) else yaml.safe_load(json.dumps(v).strip('"'))
            for key, v in options.items()
        }


@dataclass(frozen=True)
class ZeroShot(Outside):
    """A pretrained captioner, whose captions the workflow makes."""

    settings: ZeroShotSettings


Variant = Trained | Ensemble | Outside


class Resolver:
    """Later sources win: within a layer, the defaults and then each entry from the oldest on."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.entries = layers[-1].entries

    def resolve(self, name: str, waiting: tuple[str, ...] = ()) -> Variant:
        lineage = self._lineage(name, waiting)
        if self._last(lineage, "predictions"):
            return self._outside(name)
        if self._last(lineage, "pretrained"):
            return self._zero_shot(name, lineage)
        self._refuse(lineage, "it is not `pretrained`", "prompt", "processor")
        waiting = (*waiting, name)
        members, parent = self._last(lineage, "ensemble"), self._last(lineage, "follows")
        tuning = self._optional(name, lineage, "fine_tune", FineTuningSettings)
        if tuning and not parent:
            raise ConfigError(
                f"variants.{name}: `fine_tune` needs `follows`, a model to go on from"
            )
        if members:
            self._refuse(lineage, "it is an ensemble", "follows", "training", *_INHERITED_KEYS)
            return self._ensemble(name, lineage, [self._trained(m, waiting) for m in members])
        if parent:
            self._refuse(lineage, f"it follows {parent}", *_INHERITED_KEYS)
            if tuning:
                return self._fine_tuned(
                    name, lineage, parent, self._trained(parent, waiting), tuning
                )
            return self._self_critical(name, lineage, parent, self._trained(parent, waiting))
        if file := self._last(lineage, "file"):
            self._refuse(lineage, f"it is {file} as it is", "vocabulary", "training")
            return replace(self._from_scratch(name, lineage), file=file)
        return self._from_scratch(name, lineage)

    def _outside(self, name: str) -> Outside:
        if not (given := self.entries[name].predictions):
            raise ConfigError(f"variants.{name}.extends: an outside system has no settings")
        for key in Entry.model_fields:
            if key != "predictions" and getattr(self.entries[name], key):
                raise ConfigError(
                    f"variants.{name}.{key} cannot be set: its captions come from `predictions`, "
                    "a file for each seed"
                )
        files = [path.expanduser() for path in given]
        if len({path.resolve() for path in files}) < len(files):
            raise ConfigError(f"variants.{name}.predictions: one file cannot stand for two seeds")
        return Outside(dict(enumerate(files, 1)))

    def _zero_shot(self, name: str, lineage: list[str]) -> ZeroShot:
        keys = ("pretrained", "prompt", "processor")
        others = Entry.model_fields.keys() - {*keys, "extends", "decoding"}
        self._refuse(lineage, "it is a pretrained captioner, run as it is", *sorted(others))
        decoding = _merged(self._in_entries(lineage, "decoding"))
        for key in decoding.keys() - {"beam", "max_length"}:
            raise ConfigError(
                f"variants.{name}.decoding.{key}: a pretrained captioner takes only `beam` and "
                "`max_length`"
            )
        given = {key: value for key in keys if (value := self._last(lineage, key))}
        return ZeroShot({}, checked(ZeroShotSettings, given | decoding, f"variants.{name}"))

    def _from_scratch(self, name: str, lineage: list[str]) -> Trained:
        where, features = f"variants.{name}", self._last(lineage, "features") or "grid"
        family = _merged(self._written(lineage, "model")).get("family")
        if not isinstance(family, str) or not FAMILIES.get(family):
            raise ConfigError(
                f"{where}.model.family: {family!r} is not one of {', '.join(FAMILIES.all())}; "
                "a variant needs a family (your own goes under `plugins`), "
                "or one of `extends`, `follows`, `ensemble`, `predictions` and `pretrained`"
            )
        vectors = self._optional(name, lineage, "word_vectors", WordVectorSettings)
        sections = {
            "model": self._written(lineage, "model", only=set(FAMILIES[family].model_fields)),
            "vocabulary": self._written(lineage, "vocabulary"),
            "training": self._written(lineage, "training"),
        }
        values = {key: _merged(written) for key, written in sections.items()}
        frozen = {"frozen_words": bool(vectors and vectors.frozen)}
        recipe = checked(Recipe, values | frozen, where, sections)
        if recipe.training.objective == "self_critical":
            raise ConfigError(f"{where}: self-critical training needs `follows`, a model to tune")
        if recipe.model.has_tokeniser:
            self._refuse(lineage, f"'{family}' has its own tokens", "vocabulary", "word_vectors")
        maps = self._last(lineage, "saliency") or "saliency"
        written = self._written(lineage, "decoding")
        decoding = checked(DecodingSettings, _merged(written), f"{where}.decoding", {"": written})
        return Trained(
            recipe, features, maps if recipe.model.needs_saliency else None, None, decoding, vectors
        )

    def _self_critical(self, name: str, lineage: list[str], parent: str, base: Trained) -> Trained:
        written = self._written(lineage, "training", defaults="self_critical")
        training = merge(
            base.recipe.training.model_dump(include=KEPT_FROM_PARENT),
            {"objective": "self_critical"},
            _merged(written),
        )
        values = base.recipe.model_dump() | {"training": training, "fine_tuning": None}
        recipe = checked(Recipe, values, f"variants.{name}", {"training": written})
        decoding = self._decoding(name, lineage, base)
        return replace(base, recipe=recipe, parent=parent, decoding=decoding, **_NOT_INHERITED)

    def _fine_tuned(
        self, name: str, lineage: list[str], parent: str, base: Trained, tuning: FineTuningSettings
    ) -> Trained:
        written = self._in_entries(lineage, "training")
        training = merge(base.recipe.training.model_dump(), _merged(written))
        changes = {"training": training, "fine_tuning": tuning if tuning.stages else None}
        recipe = checked(
            Recipe, base.recipe.model_dump() | changes, f"variants.{name}", {"training": written}
        )
        decoding = self._decoding(name, lineage, base)
        child = replace(base, recipe=recipe, parent=parent, decoding=decoding, **_NOT_INHERITED)
        if not tuning.stages:
            if tuning.crop < 1:
                raise ConfigError(f"variants.{name}.fine_tune: `crop` needs `stages` above 0")
            return child
        if tuning.crop < 1 and recipe.training.objective == "self_critical":
            raise ConfigError(f"variants.{name}.fine_tune.crop: self-critical training cannot crop")
        grid = base.tuned_grid or base.features
        stored = f"{grid}-{'pixels' if tuning.crop < 1 else 'frozen'}-{tuning.stages}"
        if base.tuned_grid and stored != base.features:
            raise ConfigError(
                f"variants.{name}.fine_tune: {parent} has tuned its CNN already, so this must have "
                "the same `stages`, and `crop` only if that did"
            )
        return replace(child, features=stored, tuned_grid=grid)

    def _optional(self, name: str, lineage: list[str], key: str, kind: type[Model]) -> Model | None:
        written = self._in_entries(lineage, key)
        return (
            checked(kind, _merged(written), f"variants.{name}.{key}", {"": written})
            if written
            else None
        )

    def _ensemble(self, name: str, lineage: list[str], members: list[Trained]) -> Ensemble:
        recipes = [member.recipe for member in members]
        if (
            len(
                {
                    tuple(r.model.networks) if r.model.has_tokeniser else r.vocabulary
                    for r in recipes
                }
            )
            > 1
        ):
            raise ConfigError(f"variants.{name}.ensemble: its members' vocabularies differ")
        return Ensemble(self._last(lineage, "ensemble"), self._decoding(name, lineage, members[0]))

    def _decoding(self, name: str, lineage: list[str], base: Trained) -> DecodingSettings:
        written = self._in_entries(lineage, "decoding")
        settings = merge(base.decoding.model_dump(), _merged(written))
        return checked(DecodingSettings, settings, f"variants.{name}.decoding", {"": written})

    def _trained(self, name: str, waiting: tuple[str, ...]) -> Trained:
        variant = self.resolve(name, waiting)
        if not isinstance(variant, Trained):
            kind = "an ensemble" if isinstance(variant, Ensemble) else "an outside system"
            raise ConfigError(f"variants.{waiting[-1]}: '{name}' is {kind}, not one model")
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

    def _entries(self, lineage: list[str]) -> list[Entry]:
        return [
            layer.entries[name]
            for layer in self.layers
            for name in lineage
            if name in layer.entries
        ]

    def _last(self, lineage: list[str], key: str) -> Any:
        values = (getattr(entry, key) for entry in reversed(self._entries(lineage)))
        return next((value for value in values if value), None)

    def _written(
        self, lineage: list[str], key: str, defaults: str = "", only: set[str] | None = None
    ) -> Written:
        sources: list[tuple[str, Mapping[str, Any]]] = []
        for layer in self.layers:
            shared = getattr(layer.defaults, defaults or key)
            reaching = {k: v for k, v in shared.items() if only is None or k in only}
            sources.append((f"defaults.{defaults or key}", reaching))
            sources += self._in_entries(lineage, key, [layer])
        return sources

    def _in_entries(
        self, lineage: list[str], key: str, layers: list[Layer] | None = None
    ) -> Written:
        """As `_written`, without the defaults."""
        return [
            (f"variants.{name}.{key}", values)
            for layer in layers or self.layers
            for name in lineage
            if (values := getattr(layer.entries.get(name), key, None)) is not None
        ]

    def _refuse(self, lineage: list[str], reason: str, *keys: str) -> None:
        for key in keys:
            if self._last(lineage, key):
                raise ConfigError(f"variants.{lineage[-1]}.{key} cannot be set: {reason}")


def _merged(written: Written) -> Section:
    return merge(*(values for _, values in written))


_INHERITED_KEYS = ("features", "saliency", "model", "vocabulary", "word_vectors")
