"""The key `from`: a trained model as the variant `untouched`, and `tuned`, which follows it."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from attncap.config.base import Settings
from attncap.config.checking import checked, merge
from attncap.config.features import FeatureSettings
from attncap.config.models import ModelSettings, as_stored
from attncap.config.training import DecodingSettings
from attncap.errors import ConfigError

READY = "ready"  # the model that comes with attncap
READY_FILE = Path(__file__).resolve().parents[1] / "ready.safetensors"
UNTOUCHED, TUNED = "untouched", "tuned"
# The rate is constant, since validation and not the plan ends the run.
TUNING = {
    "objective": "cross_entropy",
    "epochs": 50,
    "stop_after": 5,
    "batch_images": 10,
    "label_smoothing": 0.1,
    "optimiser": "adamw",
    "learning_rate": 3e-4,
    "weight_decay": 0.01,
    "schedule": "constant",
    "clip_norm": 10,
    "average_epochs": 1,
    "select_by": "CIDEr",
}


class _Stored(Settings):
    """What planning needs of a model file. The rule that takes it checks the rest."""

    model: ModelSettings
    features: FeatureSettings
    saliency: FeatureSettings | None = None
    decoding: DecodingSettings


def model_path(name: str | PathLike[str]) -> Path:
    """`ready` names that model, unless a file here has the name."""
    return READY_FILE if str(name) == READY and not Path(READY).is_file() else Path(name)


def with_start(
    values: Mapping[str, Any], name: str, usual_run: list[str], limit: Mapping[str, str]
) -> dict[str, Any]:
    """A checked config, with the two variants spelt out beneath its own settings for them.

    `limit` is the tuned model's limit on length, where the data is to decide it.
    """
    path = model_path(name).expanduser()
    member = _read(path)
    defaults, entries = values.get("defaults", {}), values.get("variants", {})
    decoding = merge(member["decoding"], defaults.get("decoding", {}))
    sets = {key: f"{UNTOUCHED}_{key}" for key in ("features", "saliency") if member.get(key)}
    for key in entries.get(UNTOUCHED, {}).keys() - {"decoding"}:
        raise ConfigError(f"variants.{UNTOUCHED}.{key} cannot be set: it is {path} as it is")
    tuned = merge(member["decoding"], limit, defaults.get("decoding", {}))
    training = merge(TUNING, {"validation": tuned}, defaults.get("training", {}))
    variants = {
        UNTOUCHED: {
            **sets,
            "file": path,
            "model": member["model"],
            "decoding": decoding,
            "seeds": values.get("seeds", [1])[:1],  # more would pass for runs that never vary
        },
        TUNED: {
            "follows": UNTOUCHED,
            "training": training,
            "decoding": {"max_length": tuned["max_length"]},
        },
    }
    run = [] if values["run"] == usual_run else values["run"]
    added = [UNTOUCHED] if TUNED in run else [] if UNTOUCHED in run else [UNTOUCHED, TUNED]
    pair = {"variant": TUNED, "against": UNTOUCHED}
    return merge(
        {"variants": variants},
        values,
        {
            "features": {name: member[key] for key, name in sets.items()},
            "run": list(dict.fromkeys([*added, *run])),
            "report": {"pairs": [pair, *values.get("report", {}).get("pairs", [])]},
        },
    )


def _read(path: Path) -> dict[str, Any]:
    """Every setting, or a preset would fill in those that an older file lacks."""
    if not path.is_file():
        raise ConfigError(f"from: {path}: no such model file; give one, or `ready`")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["attncap"])
        members, decoding = header["members"], header["decoding"]
        members = [member | {"model": as_stored(member["model"])} for member in members]
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"from: {path}: not a model file of attncap's, or cut short") from error
    if len(members) != 1:
        raise ConfigError(f"from: {path} is an ensemble; give one of its members")
    known = {key: value for key, value in members[0].items() if key in _Stored.model_fields}
    return checked(_Stored, known | {"decoding": decoding}, f"from: {path}").model_dump(mode="json")
