"""The settings in which an ablation's rows differ, as columns of ticks."""

from dataclasses import dataclass
from typing import Any

from attncap.config.training import DecodingSettings
from attncap.report.sweeps import as_text
from attncap.report.variant import Variant


@dataclass(frozen=True)
class Switch:
    label: str
    rows: frozenset[str]  # the variants that have it on
    companions: list[str]  # further settings that change in just these rows


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _settings(variant: Variant) -> dict[str, Any]:
    """The model's come first, since they name a switch best."""
    recipe, signature = variant.recipe, variant.signature
    return {
        **_flat(recipe["model"]),
        "word_vectors": "word_vectors" in recipe,
        "frozen_words": recipe.get("frozen_words", False),
        "fine_tune": (recipe.get("fine_tuning") or {}).get("stages", 0) > 0,
        **_flat(recipe.get("training", {})),
        "precision": variant.recorded("precision"),  # as it ran, since `auto` may be either
        **_flat(recipe.get("vocabulary", {}), "vocabulary."),
        "features": signature.get("features"),
        **{f"decoding.{key}": signature.get(key) for key in DecodingSettings.model_fields},
    }


def switches(variants: list[Variant]) -> list[Switch]:
    """The first variant is the baseline. A row with no recipe of its own has no ticks."""
    if not variants[0].family:
        return []
    settings = {variant.name: _settings(variant) for variant in variants if variant.family}
    found: dict[frozenset[str], Switch] = {}
    for key, usual in settings[variants[0].name].items():
        # A setting that a row lacks belongs to another family, or came with a later release.
        values = {name: as_text(own.get(key, usual)) for name, own in settings.items()}
        for value in dict.fromkeys(v for v in values.values() if v != as_text(usual)):
            changed = frozenset(name for name in values if values[name] == value)
            if changed in found:
                found[changed].companions.append(key)
            elif isinstance(usual, bool):
                on = frozenset(name for name in values if settings[name].get(key, usual))
                found[changed] = Switch(key, on, [])
            else:
                found[changed] = Switch(f"{key}: {value}", changed, [])
    return list(found.values())
