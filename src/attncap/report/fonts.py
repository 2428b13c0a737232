"""Finding installed fonts for the letters that the default one lacks."""

import logging
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import regex
from PIL import ImageFont, features

log = logging.getLogger(__name__)

_NEEDS_SHAPING = regex.compile(r"[\u0590-\u0dff\u0f00-\u109f\u1780-\u17ff]")
_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\u3000-\u303f\uff00-\uffef]")


@cache
def default_font(bold: bool = False) -> str:
    # Matplotlib ships DejaVu, which has far more letters than Pillow's own font.
    package = find_spec("matplotlib")
    assert package and package.origin
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return str(Path(package.origin).parent / "mpl-data/fonts/ttf" / name)


def font_runs(text: str, bold: bool = False) -> list[tuple[str, str]]:
    """Pieces of the text, each with its font's file. One piece keeps right-to-left order."""
    if text.isascii():
        return [(text, default_font(bold))]
    if _NEEDS_SHAPING.search(text) and not features.check("raqm"):
        _warn("Pictures cannot join or order this script's letters: install FriBiDi (libfribidi0)")
    if _has(default_font(bold), text):
        return [(text, default_font(bold))]
    if whole := next((font for font in _installed() if _has(font, text)), None):
        return [(text, whole)]
    runs = groupby(regex.findall(r"\X", text), lambda letter: _font_for(letter, bold))
    return [("".join(letters), font) for font, letters in runs]


def font_families(text: str) -> list[str]:
    """The same fonts for Matplotlib, which takes each letter from the first that has it."""
    from matplotlib.font_manager import fontManager

    files = dict.fromkeys([default_font(), *(file for _, file in font_runs(text))])
    for file in files.keys() - {font.fname for font in fontManager.ttflist}:
        fontManager.addfont(file)  # its own list is as old as its cache
    return [next(f.name for f in fontManager.ttflist if f.fname == file) for file in files]


@cache
def _font_for(letter: str, bold: bool) -> str:
    if found := next((f for f in (default_font(bold), *_installed()) if _has(f, letter)), None):
        return found
    script = (
        "CJK" if _CJK.match(letter) else unicodedata.name(letter[0], "other").split()[0].title()
    )
    if script == "CJK" or letter[0].isalpha():
        package = "fonts-noto-cjk" if script == "CJK" else "fonts-noto-core"
        _warn(
            f"No installed font has {script} letters, so pictures show boxes for them: install "
            f"Noto Sans {script} (apt install {package})"
        )
    return default_font(bold)


def _has(font: str, text: str) -> bool:
    known = _code_points(font)
    return all(ord(c) in known or not c.isprintable() for c in text)


@cache
def _code_points(font: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(font).get_charmap())


@cache
def _installed() -> list[str]:
    """Upright sans-serif fonts first."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        return "sans" not in name, bool(regex.search("bold|italic|oblique|light|thin", name)), path

    return sorted(_usable(), key=rank)


def _usable() -> Iterator[str]:
    from matplotlib.font_manager import findSystemFonts

    for path in findSystemFonts():
        # Colour emoji come in one size only, and Last Resort draws a box for everything.
        with suppress(OSError, RuntimeError):
            name = ImageFont.truetype(path, 14).getname()[0] or ""
            if "lastresort" not in name.lower().replace(" ", "") and _code_points(path):
                yield path


@cache
def _warn(message: str) -> None:
    log.warning("%s", message)
