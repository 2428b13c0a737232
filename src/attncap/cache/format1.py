"""Bringing a work folder whose store has format 1, or which has no store, up to date.

Format 1 named results by a digest and recorded nothing else of their origins, so only
`--keep-models` uses them. Nothing is deleted.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import h5py

from attncap.cache.store import Origin, Seal, add_origin, read_origins, same_settings
from attncap.data.dataset import Dataset
from attncap.errors import InputError
from attncap.features.store import PACK_SUFFIX
from attncap.models.file import Member, ModelFile
from attncap.util.digests import file_digest
from attncap.util.files import copy_file, read_json, write_json


def migrate(store: Path) -> None:
    """Before any job runs, since Snakemake deletes the files that tell the origins."""
    for stamps in store.parent.glob("*/stamps/"):
        for shard in stamps.parent.glob("features/*/*.h5"):
            _describe_packs(shard)
        for model in stamps.parent.glob("training/*.safetensors"):
            kept = set_aside(store, model)
            if _was_current(model, dataset := stamps.parent / "dataset.json", stamps):
                write_json(kept.with_suffix(".json"), Dataset.load(dataset).photos_digest)
        shutil.rmtree(stamps)


def set_aside(store: Path, model: Path) -> Path:
    """Keep a model of unknown origin, which a job is about to replace."""
    kept = store / "earlier" / model.parents[1].name / model.name
    if kept.exists() and file_digest(kept) != file_digest(model):
        kept = kept.parent / file_digest(model)[:12] / model.name
    if not kept.exists():
        copy_file(model, kept)
    return kept


def earlier_model(
    store: Path, record: dict[str, Any], chosen: Any, member: Member, seed: int, photos: str
) -> Path | None:
    """One with this recipe, captions, extractors, seed and photos."""

    def comparable(of: Member) -> Any:
        return of.model, of.feature_sets, [weights.digest for weights in of.weights.values()]

    if "parent" in record and not record["parent"]:  # nothing tells which file it went on from
        return None
    for known in sorted(store.glob(f"earlier/**/*.seed{seed}.json")):
        try:
            header = ModelFile.load(path := known.with_suffix(".safetensors")).header
        except InputError:  # damaged, or of a plugin that is not loaded
            continue
        recipe = header.training.get("recipe", {})
        if (
            read_json(known) == photos
            and recipe.keys() == record.keys()
            and same_settings(recipe, record, chosen)
            and comparable(header.members[0]) == comparable(member)
        ):
            return path
    return None


def _describe_packs(shard: Path) -> None:
    try:
        with h5py.File(shard, "r", locking=False) as file:
            settings, weights = (json.loads(file.attrs[key]) for key in ("settings", "weights"))
            folders = {(shard.parent.resolve() / n).parent for n in file["packs"].asstr()[:]}
    except (OSError, KeyError):  # damaged, or imported
        return
    for folder in (folder for folder in folders if folder.is_dir() and not read_origins(folder)):
        for pack in folder.glob(f"*{PACK_SUFFIX}"):
            Seal().save(pack)
        add_origin(folder, Origin(settings, weights["digest"], {}))


def _was_current(model: Path, dataset: Path, stamps: Path) -> bool:
    """Whether a job wrote this very model from this very data set."""

    def holds(files: dict[str, list[Any]], path: Path) -> bool:
        return any(state[-1] == file_digest(path) for state in files.values())

    jobs = map(read_json, stamps.glob("train.*.json"))
    return any(holds(job["outputs"], model) and holds(job["inputs"], dataset) for job in jobs)
