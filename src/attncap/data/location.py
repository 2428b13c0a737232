"""Where a data set's captions and images lie, and what must be downloaded."""

import os
from dataclasses import dataclass
from pathlib import Path

from attncap.config.data import IMAGE_SUFFIXES, DatasetSettings, SourceName
from attncap.errors import ConfigError

FLICKR30K_FORM = "https://shannon.cs.illinois.edu/DenotationGraph/"
_IMAGE_SOURCES: dict[str, tuple[SourceName, ...]] = {
    "flickr8k": ("flickr8k_images",),
    "coco": ("coco_train2014", "coco_val2014"),
}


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
        if settings.only and not settings.only.expanduser().is_file():
            raise ConfigError(f"dataset.only: {settings.only}: no such file")
    if folder is not None:
        captions = captions or _captions_in(folder, name)
        if images is None and (name == "custom" or not folder.is_dir() or _holds_images(folder)):
            images = folder
    if name == "custom":
        if images is None and captions is not None and captions.is_dir():
            images = captions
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
        if path is None or path.is_dir() or (key == "captions" and path.is_file()):
            continue
        kind = "file" if key == "captions" else "folder"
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
