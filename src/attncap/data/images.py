"""Opening image files the way a viewer shows them."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from attncap.errors import InputError

MAX_PIXELS = 150_000_000

# Pillow knows more, but some of the rest run other programs on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
_END_OF_JPEG = b"\xff\xd9"

# MAX_PIXELS takes the place of Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def load_image(path: Path) -> Image.Image:
    """The picture as RGB: upright, eight bits deep, and over white where it is transparent."""
    with _open(path) as image:
        image.load()
        with suppress(Exception):  # a viewer shows the picture whatever is wrong with its EXIF
            ImageOps.exif_transpose(image, in_place=True)
        rgb = _to_rgb(image)
    rgb.info.clear()  # or a library further on would apply the orientation again
    return rgb


def check_image(path: Path, quick: bool = False) -> None:
    """Raise what `load_image` would. `quick` trusts a JPEG whose header and end are intact."""
    with _open(path) as image:
        if quick and image.format == "JPEG":
            with path.open("rb") as file:
                file.seek(-len(_END_OF_JPEG), os.SEEK_END)
                if file.read() == _END_OF_JPEG:
                    return
        image.draft(None, (1, 1))  # a JPEG is read to its end, but at an eighth of its size
        image.load()


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: larger than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        is_empty = not isinstance(path, io.BytesIO) and not Path(path).stat().st_size
        cause = "an empty file" if is_empty else "not an image in a known format"
        raise InputError(f"{path}: {cause}") from error
    except Exception as error:  # decoders raise almost anything on damaged data
        cause = getattr(error, "strerror", None) or f"damaged or cut short ({error})"
        raise InputError(f"{path}: {cause}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_profile(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
    import numpy as np

    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    peak = float(values.max())
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((limit for limit in ranges if peak <= limit), peak)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _through_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image


def as_shown(image: Image.Image, name: str) -> Image.Image:
    """As `load_image`, for an open picture. One that a program has changed is not turned again."""
    if not image.width or not image.height:
        raise InputError(f"{name}: it has no pixels")
    try:
        image.load()
        if image.format:
            with suppress(Exception):
                image = ImageOps.exif_transpose(image)
        return image if image.mode == "RGB" and not image.info else _to_rgb(image)
    except Exception as error:
        raise InputError(f"{name}: closed, damaged or cut short ({error})") from error
