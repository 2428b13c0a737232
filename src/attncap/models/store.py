"""Trained models by their keys, where Snakemake does not delete them."""

import logging
from pathlib import Path

from attncap.errors import InputError
from attncap.models.file import Member, ModelFile, read_record
from attncap.util.files import link

log = logging.getLogger(__name__)


def model_path(store: Path, key: str) -> Path:
    return store / "models" / f"{key}.safetensors"


def earlier_folder(store: Path, experiment: str) -> Path:
    """For the models that were made before models had keys."""
    return store / "earlier" / experiment


def take_model(store: Path, key: str, member: Member, output: Path) -> bool:
    """Make `output` from the stored model, if there is one."""
    if not (stored := model_path(store, key)).exists():
        return False
    try:
        file = ModelFile.load(stored)
    except InputError as error:
        log.warning("%s; it is trained again", error)
        return False
    if file.header.members == [member]:
        link(stored, output)
    else:  # its extractor's weights have moved
        ModelFile(file.header.model_copy(update={"members": [member]}), file.weights).save(output)
    log.info("%s was trained before, and is taken from %s", output.stem, stored)
    return True


def secure(store: Path, folder: Path) -> None:
    """Put each model of a training folder in the store, before any job can replace it."""
    for path in folder.glob("*.safetensors"):
        if (record := read_record(path)) is not None:
            keyless = earlier_folder(store, folder.parent.name) / path.name
            place = model_path(store, record["key"]) if "key" in record else keyless
            if not place.exists():
                link(path, place)
