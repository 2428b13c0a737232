"""A trained model by what it is made from: no path, name, test caption or decoding setting."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from attncap.cache.format1 import earlier_model
from attncap.cache.store import Origin, Seal, Store, read_origins
from attncap.config.training import Recipe
from attncap.data.dataset import HASH_BYTES, Dataset, Example
from attncap.features.store import FeatureStore
from attncap.models.file import Member, ModelFile
from attncap.util.digests import States, digest
from attncap.util.files import copy_file

SUFFIX = ".safetensors"

log = logging.getLogger(__name__)


def recipe_record(recipe: Recipe, data: Dataset, parent: ModelFile | None) -> dict[str, Any]:
    """What the seeds of one variant share. It goes into the model file and the score file."""
    captions = [[e.split, e.references, e.tokenised] for e in data.learnt_from]
    record = recipe.model_dump(mode="json") | {"captions": digest([data.tokens], captions)}
    return record | ({"parent": parent.header.training.get("recipe")} if parent else {})


def _photos_learnt(data: Dataset, parent: ModelFile | None) -> np.ndarray:
    """The fingerprints of a model's training photos, and of its parent's."""
    joined = bytes.fromhex("".join(example.fingerprint for example in data.split("train")))
    photos = np.frombuffer(joined, np.uint8).reshape(-1, HASH_BYTES)
    return np.concatenate([photos, parent.photos]) if parent else photos


def content_digest(file: ModelFile) -> str:
    """Of the weights and the words. The rest of the header holds paths and timings."""
    weights = [
        {name: hashlib.sha256(value.tobytes()).hexdigest() for name, value in member.items()}
        for member in file.weights
    ]
    return digest(file.header.words, weights)


@dataclass(frozen=True)
class Training:
    """One training, as the store knows it."""

    origin: Origin
    chosen: dict[str, Any]  # those of the origin's settings that are not at a default
    record: dict[str, Any]
    seed: int
    photos: str  # a digest of the training and validation photos
    fingerprints: np.ndarray

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        record: dict[str, Any],
        data: Dataset,
        features: Sequence[FeatureStore],
        parent: ModelFile | None,
        seed: int,
        code: dict[str, str],
    ) -> "Training":
        """`record` is that of `recipe_record`."""
        settings = {"recipe": recipe.model_dump(mode="json")}
        chosen = {"recipe": recipe.model_dump(exclude_defaults=True)}
        keys, extractors = [], list[Origin]()
        for store in features:
            photos, origins = _feature_keys(store, data.learnt_from)
            keys.append(photos)
            extractors += origins
            if origins:
                settings[store.settings.kind] = origins[0].settings
                chosen[store.settings.kind] = store.settings.model_dump(exclude_defaults=True)
        code = code | {
            f"features_{part}": digest(sorted({o.code.get(part, "") for o in extractors}))
            for part in ("attncap", "plugins")
        }
        captions = record["captions"], record.get("word_vectors"), record.get("pretrained")
        made_from = digest(captions, keys, parent and content_digest(parent), seed)
        origin, learnt = Origin(settings, made_from, code), _photos_learnt(data, parent)
        return cls(origin, chosen, record, seed, data.photos_digest, learnt)

    def take(self, store: Store, member: Member, output: Path) -> bool:
        """Make `output` from the stored model, if there is one."""
        candidates = store.candidates("models", self.origin, self.chosen, SUFFIX)
        stored = next((file for file in candidates if store.take(file, self.origin)), None)
        if not stored and store.keeps_models and not store.recomputes:
            wanted = self.record, self.chosen["recipe"], member, self.seed, self.photos
            if earlier := earlier_model(store.folder, *wanted):
                file = replace(ModelFile.load(earlier), photos=self.fingerprints)
                stored = self.add(store, file, {})
        if not stored:
            return False
        file = ModelFile.load(stored)
        if file.header.members == [member]:
            copy_file(stored, output)
        else:  # its extractor's weights have moved
            replace(file, header=file.header.model_copy(update={"members": [member]})).save(output)
        log.info("%s was trained before, and is taken from %s", output.stem, stored)
        return True

    def add(self, store: Store, file: ModelFile, noted: States) -> Path:
        """The store keeps a copy of its own, which nothing outside can write to."""
        path = store.new_file("models", self.origin, SUFFIX)
        record: dict[str, Any] = file.header.training | {"key": path.stem}
        replace(file, header=file.header.model_copy(update={"training": record})).save(path)
        store.seal(path, noted, sum(epoch["seconds"] for epoch in record["epochs"]))
        return path

    def checkpoint(self, store: Store | None, output: Path, noted: States) -> Path:
        """Named by what it was made from, so a run never resumes from other settings or inputs."""
        origin = self.origin
        files = [state[-1] for state in noted.values()]
        plugins = {part: code for part, code in origin.code.items() if part.endswith("plugins")}
        stem = f"{output.stem}.{digest(origin.settings, origin.data, plugins, files)[:12]}"
        path = output.with_name(f"{stem}-{digest(origin.code)[:6]}.checkpoint")
        if store and store.keeps_models and not path.exists():
            for earlier in sorted(output.parent.glob(f"{stem}-*.checkpoint"))[:1]:
                earlier.rename(path)
        return path


def _feature_keys(store: FeatureStore, examples: list[Example]) -> tuple[list[Any], list[Origin]]:
    """For each image, what its features were made from other than settings and code."""
    origins: list[Origin] = []

    @cache
    def of_pack(pack: Path) -> str | None:
        known, seal = read_origins(pack.parent), Seal.of(pack)
        if not known or not seal:
            return None
        origins.append(replace(known[0], settings=known[-1].settings))
        return digest(known[0].data, sorted(seal.noted.values()))

    def key(example: Example) -> Any:
        file, photo = store.source(example.id)
        if made_from := of_pack(file):
            return made_from, photo
        image = store.get(example.id)  # another tool made them, so their values count
        content = hashlib.sha256(image.values.tobytes() + image.boxes.tobytes()).hexdigest()
        return content, image.count, image.size, image.grid

    return list(map(key, examples)), origins
