"""The prepared data set: what every later stage knows of images, splits and captions."""

from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Literal

from attncap.config.data import TokenSettings
from attncap.errors import InputError
from attncap.util.digests import digest
from attncap.util.files import read_json, read_stored, write_json

FORMAT_VERSION = 1
HASH_BYTES = 32  # of a photo's perceptual hash

Split = Literal["train", "val", "test"]
ImageId = int | str


@dataclass(frozen=True, slots=True)
class Example:
    id: ImageId  # COCO's number, or else the file name; stores address it as `str(id)`
    file: str  # relative to the data set's image folder
    split: Split
    references: list[str]  # as written: the only form that is ever scored against
    tokenised: list[str]  # the same captions as space-separated tokens, to train on
    digest: str = ""  # of the photo's bytes
    fingerprint: str = ""  # its perceptual hash, in hexadecimal
    imgid: str = ""  # Karpathy's number, by which another system's predictions may name it


@dataclass(frozen=True)
class Dataset:
    name: str
    image_folder: Path
    examples: list[Example]
    tokens: TokenSettings = field(default_factory=TokenSettings)

    def split(self, name: Split) -> list[Example]:
        return [example for example in self.examples if example.split == name]

    @property
    def learnt_from(self) -> list[Example]:
        """Validation chooses among a training's epochs, so it shapes the model too."""
        return [*self.split("train"), *self.split("val")]

    @property
    def photos_digest(self) -> str:
        return digest([example.digest for example in self.learnt_from])

    def image_path(self, example: Example) -> Path:
        return self.image_folder / example.file

    def save(self, path: Path) -> None:
        rows = [[e.id, e.file, e.split, e.references, e.tokenised] for e in self.examples]
        write_json(
            path,
            {
                "format_version": FORMAT_VERSION,
                "name": self.name,
                "image_folder": str(self.image_folder),
                "tokens": self.tokens.model_dump(),
                "examples": rows,
                "digests": [example.digest for example in self.examples],
                "fingerprints": [example.fingerprint for example in self.examples],
                "imgids": [example.imgid for example in self.examples],
            },
        )

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        stored = read_stored(path, "data set", FORMAT_VERSION)
        further = (stored.get(key) or repeat("") for key in ("digests", "fingerprints", "imgids"))
        rows = zip(stored["examples"], *further, strict=False)
        examples = [Example(*row, *of_photo) for row, *of_photo in rows]
        tokens = TokenSettings(**stored.get("tokens", {}))
        return cls(stored["name"], Path(stored["image_folder"]), examples, tokens)


def load_captions(path: Path) -> list[tuple[ImageId, str]]:
    """Images and their captions, from a file of the decode stage."""
    try:
        return [(entry["image_id"], entry["caption"]) for entry in read_json(path)]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: not a list of image_id and caption") from error
