"""Attention word by word, and the sheet of captions. Drawn with Pillow, which is fast at this."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, takewhile
from pathlib import Path

import numpy as np
import regex
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from attncap.data.attention import Attention
from attncap.report.fonts import default_font, font_runs
from attncap.report.gallery import Exhibit
from attncap.report.table import one_line
from attncap.util.files import atomic_path

PANEL, GAP, LINE, COLUMNS = 176, 12, 21, 7
INK, MUTED, RULE, ACCENT = "#1f2933", "#5f6b78", "#dde1e6", "#d9730d"
# Red, green, blue and opacity from no attention to the most. One colour over a faded picture
# stands out the more, the more there is of it, on light and dark pictures alike.
HEAT = [(255, 0, 120, 0), (255, 0, 120, 175)]
SATURATION = 0.35
BOXES_SHOWN = 3


def heat_levels(attention: Attention) -> np.ndarray:
    """Weights as shares of each word's peak: [T, S]. Thinly spread weights stay faint."""
    twice_uniform = 2 / max(len(attention.boxes), 2)
    return attention.weights / attention.weights.max(1, keepdims=True, initial=twice_uniform)


@cache
def _font(size: int = 14, bold: bool = False, file: str | None = None) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file or default_font(bold), size)


def _runs(text: str, bold: bool) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    return [(run, _font(file=file)) for run, file in font_runs(text, bold)]


def _wrap(text: str, bold: bool, width: int) -> list[str]:
    def fits(line: str) -> bool:
        return sum(font.getlength(run) for run, font in _runs(line, bold)) <= width

    lines, rest = [], one_line(text)
    while not fits(rest):
        starts = accumulate(regex.findall(r"\X", rest))
        end = max(map(len, [next(starts), *takewhile(fits, starts)]))
        end = max(rest.rfind(" ", 0, end + 1), 0) or end
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return [*lines, rest]


def _text(text: str, width: int, colour: str = INK, bold: bool = False) -> Image.Image:
    lines = _wrap(text, bold, width)
    block = Image.new("RGB", (width, LINE * len(lines)), "white")
    for number, line in enumerate(lines):
        left = 0.0
        for run, font in _runs(line, bold):
            ImageDraw.Draw(block).text((left, 15 + LINE * number), run, colour, font, anchor="ls")
            left += font.getlength(run)
    return block


def _join(blocks: Sequence[Image.Image], across: bool = False, gap: int = 0) -> Image.Image:
    """Blocks one under another, or side by side."""
    lengths = [(block.width if across else block.height) + gap for block in blocks]
    breadth = max(block.height if across else block.width for block in blocks)
    length = sum(lengths) - gap
    joined = Image.new("RGB", (length, breadth) if across else (breadth, length), "white")
    for place, block in enumerate(blocks):
        offset = sum(lengths[:place])
        joined.paste(block, (offset, 0) if across else (0, offset))
    return joined


def _fit(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.convert("RGB").resize(size, Image.Resampling.LANCZOS)


def _tinted(image: Image.Image, heat: np.ndarray) -> Image.Image:
    stops = np.linspace(0, 1, len(HEAT))
    tint = np.stack([np.interp(heat, stops, channel) for channel in np.transpose(HEAT)], -1)
    faded = ImageEnhance.Color(image.convert("RGB")).enhance(SATURATION).convert("RGBA")
    return Image.alpha_composite(faded, Image.fromarray(tint.astype(np.uint8)))


def _key() -> Image.Image:
    key = Image.new("RGB", (PANEL, 17), "white")
    ramp = np.tile(np.linspace(0, 1, PANEL - 112), (8, 1))
    key.paste(_tinted(Image.new("RGB", ramp.shape[::-1], RULE), ramp), (26, 5))
    for left, text in (0, "less"), (PANEL - 82, "more attention"):
        ImageDraw.Draw(key).text((left, 2), text, MUTED, _font(11))
    return key


def overlay(image: Image.Image, attention: Attention, step: int) -> Image.Image:
    """The image under one word's attention: a heat map for a grid, boxes for regions."""
    levels, weights = heat_levels(attention)[step], attention.weights[step]
    boxes = (attention.boxes.clip(0, 1) * (image.size * 2)).round().astype(int)
    heat = np.zeros((image.height, image.width), dtype=np.float32)
    if attention.grid:
        (left, top), (right, bottom) = boxes[:, :2].min(0), boxes[:, 2:].max(0)
        cells = Image.fromarray(levels.reshape(attention.grid).astype(np.float32))
        smooth = cells.resize((right - left, bottom - top), Image.Resampling.BICUBIC)
        heat[top:bottom, left:right] = np.asarray(smooth)
    else:
        for slot in np.argsort(levels):
            left, top, right, bottom = boxes[slot]
            heat[top:bottom, left:right] = levels[slot]
    shown = _tinted(image, heat)
    if not attention.grid:
        pen = ImageDraw.Draw(shown)
        strongest = np.argsort(-levels, kind="stable")[:BOXES_SHOWN]
        for slot in [slot for slot in strongest[::-1] if levels[slot] > 0.1]:
            left, top, right, bottom = boxes[slot].tolist()
            colour, width = ("#ffe14d", 3) if slot == strongest[0] else ("white", 1)
            corner = max(left, right - 1), max(top, bottom - 1)
            pen.rectangle([(left, top), corner], outline=colour, width=width)
            # One label only: regions overlap so much that several would hide each other.
            if slot == strongest[0]:
                name = one_line(attention.labels[slot]) if attention.labels else ""
                label, font = f"{name} {weights[slot]:.0%}".strip(), _font(11, bold=True)
                left = max(0, min(left, image.width - font.getlength(label) - 4))
                pen.rectangle((left, top, left + font.getlength(label) + 4, top + 14), fill=colour)
                pen.text((left + 2, top), label, INK, font)
    return shown.convert("RGB")


def _gauge(name: str, weight: float) -> Image.Image:
    gauge = Image.new("RGB", (PANEL, 17), "white")
    pen = ImageDraw.Draw(gauge)
    pen.text((0, 2), f"{name} {weight:.0%}", MUTED, _font(11))
    pen.rectangle((86, 5, PANEL - 1, 12), fill=RULE)
    if filled := math.floor(weight * (PANEL - 87)):
        pen.rectangle((86, 5, 86 + filled, 12), fill=ACCENT)
    return gauge


def _word_by_word(image: Image.Image, attention: Attention) -> Image.Image:
    small = _fit(image, PANEL)
    panels = [_join([_text("image", PANEL, MUTED), small, _key()])]
    for step, word in enumerate(attention.words):
        gauges = [_gauge(name, float(values[step])) for name, values in attention.extras.items()]
        heading = _text(word, PANEL, bold=True)
        panels.append(_join([heading, overlay(small, attention, step), *gauges]))
    rows = [_join(panels[i : i + COLUMNS], True, GAP) for i in range(0, len(panels), COLUMNS)]
    caption = _text(attention.caption or "(an empty caption)", rows[0].width)
    return _join([caption, *rows], gap=6)


def _save(sections: Sequence[Image.Image], path: Path) -> None:
    rule = Image.new("RGB", (max(section.width for section in sections), 1), RULE)
    page = _join([block for section in sections for block in (rule, section)][1:], gap=GAP)
    kind = Image.registered_extensions().get(path.suffix.lower(), "PNG")
    with atomic_path(path) as temporary:
        ImageOps.expand(page, 16, "white").save(temporary, kind, compress_level=3)


def draw_attention(image: Image.Image, attention: Attention, path: Path) -> None:
    """Save one panel for each word of the caption, showing where the model looked."""
    _save([_word_by_word(image, attention)], path)


def draw_variant(variant: str, exhibits: Sequence[Exhibit], path: Path, title: str) -> None:
    """One variant's attention on each exhibit."""
    shown = [
        _word_by_word(e.image, e.attention[variant]) for e in exhibits if variant in e.attention
    ]
    _save([_text(title, 4 * PANEL, bold=True), *shown], path)


def draw_sheet(exhibits: Sequence[Exhibit], path: Path) -> None:
    """Each image with its references, beside every variant's caption."""
    sections = []
    for exhibit in exhibits:
        picture = _join([_fit(exhibit.image, 240), _text(exhibit.name, 240, MUTED)])
        references = [_text(reference, 400) for reference in exhibit.references]
        captions = [
            _join([_text(variant, 180, MUTED), _text(caption, 520)], True, GAP)
            for variant, caption in exhibit.captions.items()
        ]
        columns = [
            picture,
            _join([_text("References", 400, bold=True), *references], gap=5),
            _join([_text("Captions", 400, bold=True), *captions]),
        ]
        sections.append(_join(columns, True, 2 * GAP))
    _save(sections, path)
