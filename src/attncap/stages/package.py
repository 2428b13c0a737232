"""Making the model file that users take away."""

from pathlib import Path

from attncap.cache.store import Store
from attncap.config.training import DecodingSettings
from attncap.models.file import ModelFile
from attncap.util.digests import digest, file_digest
from attncap.util.files import copy_file


def package(
    members: list[Path], decoding: DecodingSettings, output: Path, store: Store | None = None
) -> None:
    """Join trained weights and decoding settings, so that a new beam size retrains nothing."""
    file = ModelFile.join(members, decoding)
    file.save(output)
    if store:  # so that a second data set of the same name costs the first one no model
        key = digest(file.header.model_dump_json(), *map(file_digest, members))
        copy_file(output, store.folder / "packaged" / f"{output.stem}.{key[:12]}{output.suffix}")
