"""What a trained model is made from: no path, name, date, test caption or decoding setting."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from attncap.config.training import Recipe
from attncap.data.dataset import Dataset, Example
from attncap.features.store import FeatureStore
from attncap.models.file import ModelFile
from attncap.util.digests import digest


def recipe_record(recipe: Recipe, data: Dataset, parent: ModelFile | None) -> dict[str, Any]:
    """What the seeds of one variant share. It goes into the model file and the score file."""
    captions = [_fields(example, "id", "file", "digest") for example in _learnt_from(data)]
    record = recipe.model_dump(mode="json")
    record["captions"] = digest(_fields(data, "name", "image_folder", "examples"), captions)
    return record | ({"parent": parent.header.training.get("recipe")} if parent else {})


def model_key(
    record: dict[str, Any],
    data: Dataset,
    stores: Sequence[FeatureStore],
    parent: ModelFile | None,
    seed: int,
    code: str,
) -> str:
    features = [[store.key(example.id) for store in stores] for example in _learnt_from(data)]
    return digest(record, features, parent and content_digest(parent), seed, code)


def content_digest(file: ModelFile) -> str:
    """Of the weights and the words. The rest of the header holds paths and timings."""
    weights = [
        {name: hashlib.sha256(value.tobytes()).hexdigest() for name, value in own.items()}
        for own in file.weights
    ]
    return digest(file.header.words, weights)


def _learnt_from(data: Dataset) -> list[Example]:
    return [*data.split("train"), *data.split("val")]


def _fields(item: Any, *left_out: str) -> list[Any]:
    return [getattr(item, field.name) for field in fields(item) if field.name not in left_out]
