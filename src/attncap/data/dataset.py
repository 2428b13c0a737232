"""The prepared data set: what every later stage knows of images, splits and captions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from attncap.files import check_format, read_json, write_json

FORMAT_VERSION = 1

Split = Literal["train", "val", "test"]
ImageId = int | str


@dataclass(frozen=True, slots=True)
class Example:
    id: ImageId  # COCO's number, or else the file name; stores address it as `str(id)`
    file: str  # relative to the data set's image folder
    split: Split
    references: list[str]  # as written: the only form that is ever scored against
    tokenised: list[str]  # the same captions as space-separated tokens, to train on


@dataclass(frozen=True)
class Dataset:
    name: str
    image_folder: Path
    examples: list[Example]

    def split(self, name: Split) -> list[Example]:
        return [example for example in self.examples if example.split == name]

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
                "examples": rows,
            },
        )

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        stored = read_json(path)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        check_format(path, "data set", version, FORMAT_VERSION)
        examples = [Example(*row) for row in stored["examples"]]
        return cls(stored["name"], Path(stored["image_folder"]), examples)
