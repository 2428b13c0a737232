"""A trained model as one safetensors file: weights, vocabulary, settings and feature settings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError, field_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from attncap.config.base import Settings
from attncap.config.data import TokenSettings
from attncap.config.features import FeatureSettings, Weights
from attncap.config.models import ModelSettings, Shape, as_stored
from attncap.config.registry import PACKAGE
from attncap.config.training import DecodingSettings
from attncap.data.dataset import HASH_BYTES
from attncap.errors import InputError
from attncap.util.files import atomic_path, check_format

FORMAT_VERSION = 3
# A million words fit. safetensors' own limit would let a header take gigabytes to parse.
MOST_HEADER_BYTES = 16_000_000


class Member(Settings):
    model: ModelSettings
    shape: Shape
    features: FeatureSettings
    saliency: FeatureSettings | None = None
    # Of each feature set's extractor by kind, and of the family's own networks as `model`.
    # Format 1 has none, and imported features have none.
    weights: dict[str, Weights] = Field(default_factory=dict)

    @field_validator("model", mode="before")
    @classmethod
    def _migrate(cls, model: Any) -> Any:
        return as_stored(model) if isinstance(model, dict) else model

    @property
    def feature_sets(self) -> list[FeatureSettings]:
        return [self.features, *filter(None, [self.saliency])]


class Header(Settings):
    words: list[str]
    members: list[Member] = Field(min_length=1, max_length=100)  # several for an ensemble
    tokens: TokenSettings = TokenSettings()
    decoding: DecodingSettings = DecodingSettings()
    training: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class ModelFile:
    header: Header
    weights: list[dict[str, np.ndarray]]  # for each member
    # The perceptual hashes of the photos that it was trained on. Before format 3 there are none.
    photos: np.ndarray = field(default_factory=lambda: np.empty((0, HASH_BYTES), np.uint8))

    def save(self, path: Path) -> None:
        tensors = {
            f"{index}.{name}": np.array(value, order="C")
            for index, member in enumerate(self.weights)
            for name, value in member.items()
        }
        if len(self.photos):
            tensors["photos"] = np.unique(self.photos, axis=0)
        metadata = {"format_version": str(FORMAT_VERSION), "attncap": self.header.model_dump_json()}
        used = (s for member in self.header.members for s in (member.model, *member.feature_sets))
        if plugins := {s.file.name for s in used if not s.file.is_relative_to(PACKAGE)}:
            metadata["plugins"] = ", ".join(sorted(plugins))
        with atomic_path(path) as temporary:
            temporary.write_bytes(save(tensors, metadata))

    @classmethod
    def load(cls, path: Path) -> "ModelFile":
        if not path.is_file():
            raise InputError(f"{path}: no such model file")
        _check_header_size(path)
        try:
            with safe_open(path, framework="numpy") as file:
                metadata = file.metadata() or {}
                version = metadata.get("format_version", "") if "attncap" in metadata else ""
                check_format(path, "model", version.isdecimal() and int(version), FORMAT_VERSION)
                header = Header.model_validate_json(metadata["attncap"])
                tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        except SafetensorError as error:
            raise InputError(f"{path}: not a model file, or cut short ({error})") from error
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            cause = f"its setting {where}: {problem['msg'].removeprefix('Value error, ')}"
            if needed := metadata.get("plugins"):
                cause += f". It was made with {needed}: give --plugin, or `plugins` in Python"
            raise InputError(f"{path}: {cause}") from error
        weights = [
            {n.partition(".")[2]: v for n, v in tensors.items() if n.startswith(f"{index}.")}
            for index in range(len(header.members))
        ]
        photos = tensors.get("photos", np.empty((0, HASH_BYTES), np.uint8))
        if photos.dtype != np.uint8 or photos.shape[1:] != (HASH_BYTES,):
            raise InputError(f"{path}: its record of training photos is damaged")
        return cls(header, weights, photos)

    @classmethod
    def join(cls, paths: Sequence[Path], decoding: DecodingSettings | None = None) -> "ModelFile":
        """The ensemble of these files, which decodes as the first does unless told otherwise."""
        files = [cls.load(path) for path in paths]
        first = files[0].header
        for path, file in zip(paths, files, strict=True):
            if (file.header.words, file.header.tokens) != (first.words, first.tokens):
                raise InputError(
                    f"{path}: its vocabulary differs from that of {paths[0]}, "
                    "so the two cannot decode together"
                )
        header = Header(
            words=first.words,
            members=[member for file in files for member in file.header.members],
            tokens=first.tokens,
            decoding=(decoding or first.decoding).fitted(first.decoding.limit),
            training=_joint_training([file.header.training for file in files]),
        )
        weights = [member for file in files for member in file.weights]
        return cls(header, weights, np.concatenate([file.photos for file in files]))


def _check_header_size(path: Path) -> None:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if MOST_HEADER_BYTES < size < path.stat().st_size:
        raise InputError(f"{path}: its header is over the limit of {MOST_HEADER_BYTES:,} bytes")


def read_record(path: Path) -> dict[str, Any] | None:
    """A model's training record, read without its plugins. None if the file is damaged."""
    try:
        with safe_open(path, framework="numpy") as file:
            return dict(json.loads(file.metadata()["attncap"])["training"])
    except (SafetensorError, KeyError, TypeError, ValueError):
        return None


def _joint_training(records: list[dict[str, Any]]) -> dict[str, Any]:
    if len(records) == 1:
        return records[0]
    totals: dict[str, Any] = {
        key: sum(r.get(key, 0) for r in records) for key in ("parameters", "seconds")
    }
    if frozen := sum(record.get("frozen_parameters", 0) for record in records):
        totals["frozen_parameters"] = frozen
    tuned = any(map(is_self_critical, records))
    totals["recipe"] = {"members": [record.get("recipe") for record in records]}
    return records[0] | totals | {"best_epoch": None, "epochs": [], "self_critical": tuned}


def is_self_critical(record: dict[str, Any]) -> bool:
    """Whether this model, or a member of this ensemble, was trained on a reward."""
    return record.get("self_critical") or any(
        "reward" in epoch for epoch in record.get("epochs", [])
    )
