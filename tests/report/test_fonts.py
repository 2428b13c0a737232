import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

from attncap.data.attention import Attention
from attncap.report import fonts
from attncap.report.pictures import draw_attention
from attncap.report.plot_style import figure, name_rows


@pytest.fixture
def installed(monkeypatch):
    files = []
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: files)
    caches = fonts._installed, fonts._font_for, fonts._warn
    for cached in caches:
        cached.cache_clear()
    yield files
    for cached in caches:
        cached.cache_clear()


def block_font(path, letter):
    """One that has only this letter, and draws it as a solid square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in [(0, 900), (900, 900), (900, 0)]:
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap({ord(letter): "block"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "block"], (1000, 0)))
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "Block", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


def has_solid_square(path, words):
    attention = Attention(1, words, np.ones((len(words), 1)), np.float32([[0, 0, 1, 1]]), (1, 1))
    draw_attention(Image.new("RGB", (8, 8), "white"), attention, path)
    first_line = np.asarray(Image.open(path).convert("L"))[:38] < 60
    return np.lib.stride_tricks.sliding_window_view(first_line, (10, 10)).all((2, 3)).any()


@pytest.mark.filterwarnings("error")
def test_an_installed_font_draws_what_the_usual_one_lacks(tmp_path, installed, caplog):
    installed.append(block_font(tmp_path / "block.ttf", "猫"))
    assert has_solid_square(tmp_path / "a.png", ["a", "猫"])
    with figure(tmp_path / "plot.png", "Words", 2, 2) as canvas:  # a missing glyph would warn
        name_rows(canvas.subplots(), ["a", "猫"])
    assert "install" not in caplog.text


def test_without_one_the_font_to_install_is_named(tmp_path, installed, caplog):
    assert not has_solid_square(tmp_path / "a.png", ["猫", "狗", "แมว"])
    assert caplog.text.count("fonts-noto-cjk") == caplog.text.count("Noto Sans Thai") == 1
