"""Settings of the data set and of where it comes from."""

import codecs
import csv
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from attncap.config.base import Settings

CaptionFormat = Literal[
    "karpathy", "coco", "mapping", "records", "flickr", "table", "excel", "parquet", "folder"
]
DatasetName = Literal["scenes", "flickr8k", "flickr30k", "coco", "custom"]
TokenKind = Literal["ptb", "whitespace", "characters"]
SourceName = Literal["coco_train2014", "coco_val2014", "flickr8k_images", "karpathy"]
HeldOutShare = Annotated[float, Field(gt=0, lt=1)]

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".jp2", ".heic", ".heif", ".hif"),
)
SIDECAR_SUFFIXES = (".txt", ".caption")


class SceneSettings(Settings):
    train: PositiveInt = 1500
    val: PositiveInt = 100
    test: PositiveInt = 200
    image_size: PositiveInt = 128
    seed: NonNegativeInt = 0


class SplitSettings(Settings):
    """For caption files that give no splits."""

    val: HeldOutShare = 0.1
    test: HeldOutShare = 0.1
    at_most: PositiveInt = 5000
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _leave_some_to_train(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test together leave no images to train on")
        return self


class CaptionOptions(Settings):
    """How to read a caption file. Whatever is unset is found from the file itself."""

    format: CaptionFormat | None = None
    encoding: str | None = None
    separator: str | None = None
    # A column is given by its name, by its number from 1, or by a JMESPath into nested records.
    image_column: str | None = None
    caption_column: str | None = None  # several are joined by commas
    caption_separator: str | None = None  # between the captions in one cell; "none" never splits
    split_column: str | None = None  # "none" ignores the file's splits
    splits_from: Literal["lists", "folders"] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                "a".encode(codecs.lookup(name).name)
        except LookupError:
            raise ValueError(f"'{name}' is not a text encoding; try utf-8 or cp1252") from None
        return name

    @field_validator("separator")
    @classmethod
    def _one_character(cls, name: str | None) -> str | None:
        if name is None:
            return None
        separator = SEPARATORS.get(name.lower(), name.replace("\\t", "\t"))
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"give one character, or one of {', '.join(SEPARATORS)}")
        return separator

    @field_validator("caption_separator")
    @classmethod
    def _named_mark(cls, name: str | None) -> str | None:
        if name == "":
            raise ValueError("give the text between two captions, such as && or newline, or none")
        marks = SEPARATORS | {"newline": "\n", "\\n": "\n", "\\t": "\t", "none": "none"}
        return name and marks.get(name.lower(), name)


class TokenSettings(Settings):
    """How a prepared data set's captions became tokens. Its models carry this too."""

    kind: TokenKind = "ptb"
    case_and_punctuation: bool = False
    currencies: str = ""  # the signs that the Treebank's # and $ stand for, if not themselves


class DatasetSettings(CaptionOptions):
    name: DatasetName = "scenes"
    # A local copy: a folder with the images and perhaps Karpathy's file, or each by itself.
    folder: Path | None = None
    images: Path | None = None
    captions: Path | None = None
    only: Path | None = None  # a list of the images to use, one name or id on each line
    tokens: TokenKind | None = None  # unset, by the captions' script
    case_and_punctuation: bool = False  # in what a model learns; scoring takes no notice
    skip_bad_images: bool = False
    # "quick" trusts a JPEG whose header and end are intact; "auto" does so for large data sets.
    image_check: Literal["auto", "decode", "quick"] = "auto"
    splits: SplitSettings = SplitSettings()
    scenes: SceneSettings = SceneSettings()


class SourceSettings(Settings):
    """Where an archive comes from and how to tell that it is whole."""

    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    bytes: PositiveInt | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    md5: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$")] | None = None


def resolve_source(name: SourceName, override: SourceSettings | None = None) -> SourceSettings:
    """The packaged entry for a source, with each field that the user set in its place."""
    table = resources.files("attncap.config").joinpath("sources.csv").read_text("utf-8")
    row = next(row for row in csv.DictReader(table.splitlines()) if row["name"] == name)
    known = {field: row[field] or None for field in SourceSettings.model_fields}
    given = override.model_dump(exclude_none=True) if override else {}
    if given.get("sha256") or given.get("md5"):
        # A new checksum means another archive, of which the packaged facts say nothing.
        known = {"url": known["url"]}
    return SourceSettings(**{**known, **given})
