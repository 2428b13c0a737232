"""The registries of model families, feature sources and metrics, built in or from plugins."""

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import model_validator

from attncap.config import plugins
from attncap.config.base import Settings
from attncap.config.checking import suggest
from attncap.errors import ConfigError

PACKAGE = Path(__file__).resolve().parents[1]
Implementation = TypeVar("Implementation")


class Registry:
    """Settings classes by name. A built-in entry's module is imported when it is first needed."""

    def __init__(self, noun: str, key: str, package: str, modules: Iterable[str]) -> None:
        self.noun, self.key = noun, key
        self.built_in = {name: f"attncap.{package}.{name}" for name in modules}
        self.entries: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if entry := self.get(name):
            return entry
        raise ConfigError(
            f"'{name}' is not one of {', '.join(sorted(self.entries))}"
            f"{suggest(name, self.entries)}; for a {self.noun} of your own, pass its plugin"
        )

    def get(self, name: str) -> Any:
        if name in self.built_in:
            import_module(self.built_in[name])
        return self.entries.get(name) or self.all().get(name)

    def all(self) -> dict[str, Any]:
        for module in self.built_in.values():
            import_module(module)
        plugins.load_installed()
        return self.entries


FAMILIES = Registry(
    "model family",
    "family",
    "models",
    ["adaptive", "language_model", "show_attend_tell", "transformer", "updown"],
)
SOURCES = Registry(
    "feature source",
    "source",
    "features.sources",
    [path.stem for path in sorted(PACKAGE.glob("features/sources/[!_]*.py"))],
)
METRICS = Registry(
    "metric",
    "name",
    "metrics",
    ["bleu", "cider", "clipscore", "diversity", "grounding", "meteor", "perplexity", "rouge"],
)


class EntrySettings(Settings):
    """Settings that name an entry of a registry, and are read as that entry's own class."""

    registry: ClassVar[Registry]
    implementation: ClassVar[Any]
    file: ClassVar[Path]  # where it was registered

    def __new__(cls, /, **values: Any) -> Self:
        return super().__new__(cls.chosen_by(values))

    @classmethod
    def entry_name(cls, values: dict[str, Any]) -> str:
        return str(values.get(cls.registry.key, cls.model_fields[cls.registry.key].default))

    @classmethod
    def chosen_by(cls, values: dict[str, Any]) -> Any:
        name = cls.entry_name(values)
        is_named = name == cls.model_fields[cls.registry.key].default
        return cls if is_named and hasattr(cls, "file") else cls.registry[name]

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_entry(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            chosen = cls.chosen_by(values) if isinstance(values, dict) else cls
        except ConfigError as error:
            raise ValueError(f"`{cls.registry.key}` {error}") from None
        return validate(values) if chosen is cls else chosen.model_validate(values)


def register(settings: type[EntrySettings]) -> Callable[[Implementation], Implementation]:
    """Decorates a decoder, an extractor or a metric. Its settings class gives its kind and name."""
    file = Path(sys._getframe(1).f_globals["__file__"]).resolve()

    def add(implementation: Implementation) -> Implementation:
        registry = settings.registry
        name = settings.model_fields[registry.key].default
        if not isinstance(name, str):
            raise ConfigError(f'{settings.__name__} needs a name: {registry.key}: str = "mine"')
        if name in registry.built_in and not file.is_relative_to(PACKAGE):
            import_module(registry.built_in[name])
        if name in registry.entries and (other := registry.entries[name].file) != file:
            raise ConfigError(f"the {registry.noun} '{name}' is already defined in {other}")
        settings.implementation, settings.file = implementation, file
        registry.entries[name] = settings
        return implementation

    return add
