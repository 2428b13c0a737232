"""Making the model file that users take away."""

from pathlib import Path

from attncap.config.training import DecodingSettings
from attncap.models.file import ModelFile


def package(members: list[Path], decoding: DecodingSettings, output: Path) -> None:
    """Join trained weights and decoding settings, so that a new beam size retrains nothing."""
    ModelFile.join(members, decoding).save(output)
