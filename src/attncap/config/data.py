"""Settings of the data set and of where it comes from."""

import codecs
import csv
import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from attncap.config.base import Settings
from attncap.errors import ConfigError

CaptionFormat = Literal["karpathy", "coco", "mapping", "records", "flickr", "table"]
SourceName = Literal["coco_train2014", "coco_val2014", "flickr8k_images", "karpathy"]
HeldOutShare = Annotated[float, Field(gt=0, lt=1)]

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".jp2"),
)
FLICKR30K_FORM = "https://shannon.cs.illinois.edu/DenotationGraph/"
_IMAGE_SOURCES: dict[str, tuple[SourceName, ...]] = {
    "flickr8k": ("flickr8k_images",),
    "coco": ("coco_train2014", "coco_val2014"),
}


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
    # A column is given by its name, or by its number from 1.
    image_column: str | None = None
    caption_column: str | None = None  # several are joined by commas
    split_column: str | None = None  # "none" ignores the file's splits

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


class DatasetSettings(CaptionOptions):
    name: Literal["scenes", "flickr8k", "flickr30k", "coco", "custom"] = "scenes"
    # A local copy: a folder with the images and perhaps Karpathy's file, or each by itself.
    folder: Path | None = None
    images: Path | None = None
    captions: Path | None = None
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


@dataclass(frozen=True)
class Location:
    captions: Path
    images: Path
    sources: tuple[SourceName, ...]  # each must first be unpacked to downloads/NAME


def locate(settings: DatasetSettings, downloads: Path, check: bool = False) -> Location:
    """Where a data set's captions and images lie, and what must be downloaded for that.

    Without `check` no data need be present: a folder that is absent is taken to hold everything.
    """
    name = settings.name
    if name == "scenes":
        raise ConfigError("the scenes data set is generated, so it has no location")
    folder, images, captions = (
        path and path.expanduser() for path in (settings.folder, settings.images, settings.captions)
    )
    if check:
        _check_paths(name, folder=folder, images=images, captions=captions)
    if folder is not None:
        captions = captions or _captions_in(folder, name)
        if images is None and (name == "custom" or not folder.is_dir() or _holds_images(folder)):
            images = folder
    if name == "custom":
        if images is None or captions is None:
            raise ConfigError(
                "a custom data set needs dataset.images and dataset.captions, or a dataset.folder "
                "with one caption file, named captions.* or metadata.*"
            )
        return Location(captions, images, ())

    sources: tuple[SourceName, ...] = ()
    if captions is None:
        captions, sources = downloads / "karpathy" / f"dataset_{name}.json", ("karpathy",)
    if images is None:
        # COCO's two archives unpack side by side, so their parent is the image folder.
        images = downloads if name == "coco" else downloads / f"{name}_images"
        sources += _IMAGE_SOURCES.get(name, ())
    if check and name == "flickr30k" and not _holds_images(images):
        raise ConfigError(_flickr30k_help(f"{folder or images} holds no images", images))
    return Location(captions, images, sources)


def _flickr30k_help(problem: str, place: Path) -> str:
    return (
        f"{problem}. Flickr30k's images cannot be downloaded automatically: request them at "
        f"{FLICKR30K_FORM} and unpack them in {place}, or set dataset.images to their folder"
    )


def _check_paths(name: str, **paths: Path | None) -> None:
    for key, path in paths.items():
        kind = "file" if key == "captions" else "folder"
        if path is None or (path.is_file() if kind == "file" else path.is_dir()):
            continue
        problem = f"dataset.{key}: {path} " + (
            f"is not a {kind}" if path.exists() else "does not exist"
        )
        needs_form = name == "flickr30k" and kind == "folder"
        raise ConfigError(_flickr30k_help(problem, path) if needs_form else problem)


def _captions_in(folder: Path, name: str) -> Path | None:
    if not folder.is_dir():
        return folder / f"dataset_{name}.json"
    if name == "custom":
        found = [*folder.glob("captions.*"), *folder.glob("metadata.*")]
        return found[0] if len(found) == 1 else None
    places = [folder, *sorted(_subfolders(folder))]
    candidates = [place / f"dataset_{name}.json" for place in places]
    if name == "flickr8k":
        # Without its lists the token file would not give the standard splits.
        with_lists = [p for p in places if (p / "Flickr_8k.testImages.txt").is_file()]
        candidates += [place / "Flickr8k.token.txt" for place in with_lists]
    return next((path for path in candidates if path.is_file()), None)


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        found = [Path(e.path) for e in entries if e.is_dir() and not e.name.startswith(".")]
    return [path for path in found if os.access(path, os.R_OK | os.X_OK)]


def _holds_images(folder: Path, depth: int = 3) -> bool:
    if not folder.is_dir():
        return False
    with os.scandir(folder) as entries:
        if any(entry.name.lower().endswith(IMAGE_SUFFIXES) for entry in entries):
            return True
    return depth > 0 and any(_holds_images(inner, depth - 1) for inner in _subfolders(folder))
