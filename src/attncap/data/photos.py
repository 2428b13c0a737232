"""Photos as a program holds them: paths, folders, bytes, open files, PIL images and arrays."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import numpy as np
from PIL import Image

from attncap.config.data import IMAGE_SUFFIXES
from attncap.data.images import MAX_PIXELS, as_shown, load_image
from attncap.errors import InputError

Bytes: TypeAlias = bytes | bytearray | memoryview
Photo: TypeAlias = str | os.PathLike[str] | Bytes | IO[bytes] | Image.Image | np.ndarray

PIXELS_AT_ONCE = 25_000_000
ATTENTION_SUFFIX = ".attention.png"  # of the pictures that `attncap caption --attention` draws

_CHANNELS = (1, 3, 4)


def is_folder(photo: object) -> bool:
    # Path.is_dir raises on a name that is too long, and takes "" for the working folder.
    return isinstance(photo, str | os.PathLike) and os.path.isdir(photo)  # noqa: PTH112


def photos_in(folder: Path) -> list[Path]:
    """The photos in a folder and its subfolders, by name, less hidden and attention pictures."""
    found = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in IMAGE_SUFFIXES
        and not file.name.endswith(ATTENTION_SUFFIX)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.is_dir()
    ]
    if not found:
        raise InputError(f"{folder}: this folder holds no images")
    return found


def is_several(photos: object) -> bool:
    if hasattr(photos, "ndim") and not isinstance(photos, Bytes):
        return photos.ndim in (1, 4)  # a column of names, or a batch of pictures
    single = isinstance(photos, str | Bytes | Mapping) or hasattr(photos, "read")
    return isinstance(photos, Iterable) and not single


def each_photo(photos: Any) -> Iterable[Photo]:
    """One photo or several, with each folder's photos in its place."""
    for photo in photos if is_several(photos) else [photos]:
        yield from photos_in(Path(photo)) if is_folder(photo) else [photo]


def in_batches(images: Iterator[Image.Image], at_once: int) -> Iterator[list[Image.Image]]:
    """Batches of `at_once` images, or fewer if large. Each is emptied before the next loads."""
    batch: list[Image.Image] = []
    for image in images:
        batch.append(image)
        del image
        pixels = sum(photo.width * photo.height for photo in batch)
        if len(batch) == at_once or pixels >= PIXELS_AT_ONCE:
            yield batch
            batch.clear()
    if batch:
        yield batch


def open_photo(photo: Any, name: str = "the photo") -> Image.Image:
    """As upright RGB. Errors name its file, or else call it `name`."""
    if isinstance(photo, str) and photo.startswith(("http://", "https://")):
        raise InputError(f"{photo}: attncap downloads no photos; give its file or its bytes")
    if isinstance(photo, str | os.PathLike):
        return load_image(Path(photo))
    if isinstance(photo, Bytes):
        return read_image(bytes(photo), name)
    if isinstance(photo, Image.Image):
        return as_shown(photo, getattr(photo, "filename", None) or name)
    if hasattr(photo, "read"):
        name = photo.name if isinstance(getattr(photo, "name", None), str) else name
        return read_image(_contents(photo, name), name)
    if hasattr(photo, "__array__"):
        return as_shown(_from_array(photo, name), name)
    raise InputError(
        f"{name} is of type {type(photo).__name__}; give a path, bytes, an open file, a PIL image "
        "or an array"
    )


class _NamedBytes(io.BytesIO):
    """Bytes that print as a name, so that error messages treat them like a path."""

    name = ""

    def __str__(self) -> str:
        return self.name


def read_image(data: bytes, name: str) -> Image.Image:
    if not data:
        raise InputError(f"{name}: an empty file")
    file = _NamedBytes(data)
    file.name = name
    return load_image(cast(Path, file))


def _contents(file: Any, name: str) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise InputError(f"{name}: opened as text; open it with 'rb'")
    try:
        # Rewind, as Pillow does: a buffer that was just written is at its end.
        if getattr(file, "seekable", bool)():
            file.seek(0)
        return bytes(file.read())
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{name}: cannot be read ({error})") from error


def _from_array(array: Any, name: str) -> Image.Image:
    if hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    values = np.asarray(array)
    shape = " x ".join(map(str, values.shape))
    if values.ndim == 3 and values.shape[2] not in _CHANNELS:
        values = values.transpose(1, 2, 0)  # as torchvision holds them
    if values.ndim == 2:
        values = values[:, :, None]
    if values.ndim != 3 or values.shape[2] not in _CHANNELS or not values.size:
        raise InputError(
            f"{name} has the shape [{shape}]; a picture is height x width, with 1, 3 or 4 channels "
            "before or after"
        )
    if values.shape[0] * values.shape[1] > MAX_PIXELS:
        raise InputError(f"{name}: larger than the limit of {MAX_PIXELS:,} pixels")
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} holds {values.dtype} values, not numbers")
    white = 1 if values.dtype.kind in "bf" else 65535 if values.dtype == np.uint16 else 255
    low, high = float(values.min()), float(values.max())
    # Resizing overshoots a little.
    if not -0.05 * white <= low <= high <= 1.05 * white:
        raise InputError(
            f"{name} has {values.dtype} values from {low:g} to {high:g}; give integers from 0 to "
            "255 or floats from 0 to 1, without a network's normalisation"
        )
    if values.dtype != np.uint8:
        values = (values.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(values[:, :, 0] if values.shape[2] == 1 else values)
