"""Opening image files the way a viewer shows them."""

import io
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from attncap.errors import InputError

MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535

# Pillow knows more, but some of the rest run other programs on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
# These decoders hold several copies of the picture, or are slow.
_LOWER_LIMITS = {
    "progressive JPEG": 100_000_000,
    "HEIF": 65_000_000,
    "AVIF": 51_000_000,
    "WEBP": 40_000_000,
    "JPEG2000": 16_000_000,
}
_HEIF_HEADER = re.compile(rb"(?s).{4}ftyp(he[iv][cxms]|mif1|msf1)")
_END_OF_JPEG = b"\xff\xd9"
_STRIP_PIXELS = 4_000_000

_Result = TypeVar("_Result")
# The size of each picture in use, as a share of its format's pixel limit.
_shares_held: list[float] = []
_share_freed = threading.Condition()

# MAX_PIXELS takes the place of Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow can decode these grey TIFFs, but its table lacks them. `_in_eight_bits` does the inversion.
for _order, _photometric, _bits, _modes in [
    (b"MM", 0, 16, ("I;16B", "I;16B")),
    (b"II", 0, 12, ("I;16", "I;12")),
    (b"MM", 0, 12, ("I;16", "I;12")),
    (b"MM", 1, 12, ("I;16", "I;12")),
]:
    TiffImagePlugin.OPEN_INFO.setdefault((_order, _photometric, (1,), 1, (_bits,), ()), _modes)


def load_image(path: Path) -> Image.Image:
    """The picture as RGB: upright, eight bits deep, and over white where it is transparent."""
    return use_image(path, lambda image: image)


def use_image(path: Path, work: Callable[[Image.Image], _Result], at_least: int = 0) -> _Result:
    """Apply `work` to the picture. Threads wait while their pictures exceed the pixel limit.

    With `at_least`, a JPEG may be decoded smaller, down to that many pixels a side.
    """
    with ExitStack() as turn:
        with _open(path) as image:
            turn.enter_context(_room_for(image))
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            with suppress(Exception):  # a viewer shows the picture whatever is wrong with its EXIF
                ImageOps.exif_transpose(image, in_place=True)
            rgb = _to_rgb(image, getattr(image, "tag_v2", {}))
        del image  # frees the decoder's buffers
        return work(rgb)


def strips(image: Image.Image) -> Iterator[Image.Image]:
    """The picture from top to bottom, in parts that are cheap to copy."""
    rows = max(1, _STRIP_PIXELS // image.width)
    if image.height <= rows:
        yield image
        return
    for top in range(0, image.height, rows):
        yield image.crop((0, top, image.width, min(top + rows, image.height)))


def check_image(path: Path, quick: bool = False) -> None:
    """Raise what `load_image` would. `quick` trusts a JPEG whose header and end are intact."""
    with _open(path) as image:
        if quick and image.format == "JPEG":
            with path.open("rb") as file:
                file.seek(-len(_END_OF_JPEG), os.SEEK_END)
                if file.read() == _END_OF_JPEG:
                    return
        with _room_for(image):
            if image.format in ("JPEG", "MPO"):
                image.draft(None, (1, 1))  # it is read to its end, but at an eighth of its size
            image.load()
            image.close()


def _identify(path: Path) -> Image.Image:
    Image.init()
    try:
        return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if not _HEIF_HEADER.match(_first_bytes(path)):
            raise
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise InputError(
            f"{path}: a HEIC photo needs attncap's `heif` extra: pip install pillow-heif"
        ) from None
    register_heif_opener()
    return Image.open(path, formats=["HEIF"])


def _first_bytes(path: Path) -> bytes:
    if isinstance(path, io.BytesIO):
        return path.getvalue()[:12]
    with Path(path).open("rb") as file:
        return file.read(12)


def _most_pixels(image: Image.Image) -> int:
    kind = "progressive JPEG" if image.info.get("progressive") else image.format
    return _LOWER_LIMITS.get(kind or "", MAX_PIXELS)


@contextmanager
def _room_for(image: Image.Image) -> Iterator[None]:
    share = image.width * image.height / _most_pixels(image)
    with _share_freed:
        _share_freed.wait_for(lambda: sum(_shares_held) + share <= 1)
        _shares_held.append(share)
    try:
        yield
    finally:
        with _share_freed:
            _shares_held.remove(share)
            _share_freed.notify_all()


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with _identify(path) as image:
            if image.width * image.height > (limit := _most_pixels(image)):
                advice = " for its format; save it as PNG" if limit < MAX_PIXELS else ""
                raise InputError(f"{path}: larger than the limit of {limit:,} pixels{advice}")
            if max(image.size) > MAX_SIDE:
                raise InputError(f"{path}: a side is longer than the limit of {MAX_SIDE:,} pixels")
            yield image
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path}: there is not enough memory to read it") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: larger than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        cause = "not an image in a known format" if _first_bytes(path) else "an empty file"
        raise InputError(f"{path}: {cause}") from error
    except Exception as error:  # decoders raise almost anything on damaged data
        cause = getattr(error, "strerror", None) or f"damaged or cut short ({error})"
        raise InputError(f"{path}: {cause}") from error


def _to_rgb(image: Image.Image, tiff_tags: Mapping[int, Any]) -> Image.Image:
    """A new picture, without the EXIF that a library further on would apply again."""
    parts: Iterator[Image.Image] = strips(image)
    if image.mode.startswith(("I", "F")):
        parts = _in_eight_bits(image, tiff_tags)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        parts = map(_through_profile, parts)
    rgb, top = Image.new("RGB", image.size, None), 0
    for part in parts:
        if part.has_transparency_data:
            white = Image.new("RGBA", part.size, "white")
            part = Image.alpha_composite(white, part.convert("RGBA"))
        rgb.paste(part if part.mode == "RGB" else part.convert("RGB"), (0, top))
        top += part.height
    return rgb


def _in_eight_bits(image: Image.Image, tiff_tags: Mapping[int, Any]) -> Iterator[Image.Image]:
    # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
    import numpy as np

    def values() -> Iterator[np.ndarray]:
        return (np.nan_to_num(np.asarray(strip, dtype=np.float32)) for strip in strips(image))

    peak = max(float(strip.max()) for strip in values())
    deepest = 4095 if tiff_tags.get(TiffImagePlugin.BITSPERSAMPLE) == (12,) else 65535
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (deepest,))
    white = next((limit for limit in ranges if peak <= limit), peak)
    # Pillow inverts these only up to eight bits.
    is_min_white = tiff_tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    for strip in values():
        levels = (strip * (255 / white)).round().clip(0, 255).astype(np.uint8)
        yield Image.fromarray(255 - levels if is_min_white else levels)


def _through_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image


def as_shown(image: Image.Image, name: str) -> Image.Image:
    """As `load_image`, for an open picture. EXIF is applied only if it is fresh from its file."""
    if not image.width or not image.height:
        raise InputError(f"{name}: it has no pixels")
    try:
        image.load()
        tiff_tags = getattr(image, "tag_v2", {})  # a turned copy has none
        if image.format:
            with suppress(Exception):
                image = ImageOps.exif_transpose(image)
        return image if image.mode == "RGB" and not image.info else _to_rgb(image, tiff_tags)
    except Exception as error:
        raise InputError(f"{name}: closed, damaged or cut short ({error})") from error
