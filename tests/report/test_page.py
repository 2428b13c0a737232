"""The HTML report, in a real browser with no network."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from report_samples import grid_boxes, write_experiment

from attncap.config.report import ReportSettings
from attncap.data.attention import load_attention, save_attention
from attncap.data.dataset import Dataset
from attncap.stages import report

MARKUP = ["<b>a</b>", "&amp;", "5%_$", "=1", "</script>", '"{{x}}"']
FILE_NAME = '=<b>&amp;"%_$.png'
BRIGHTEST_QUARTER = """canvas => {
  const opacity = [0, 1, 2, 3].map((i) => canvas.getContext("2d").getImageData(
    canvas.width * (0.25 + (i % 2) / 2), canvas.height * (0.25 + (i >> 1) / 2), 1, 1).data[3]);
  return Math.max(...opacity) ? opacity.indexOf(Math.min(...opacity)) : null;
}"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Every caption with attention is MARKUP, and its word n looks at quarter n % 4."""
    folder = tmp_path_factory.mktemp("page")
    runs = [("adaptive", 0, 1), ("updown", 0, 0.3), ("best", 0, 0)]
    made = write_experiment(folder, runs)
    settings = ReportSettings(ablation={"rows": ["best"]}, gallery=2, notes=[" ".join(MARKUP)])
    sentinel = np.linspace(0, 0.5, 6)
    for path, grid in zip(made.attention, [(2, 2), None], strict=False):
        extras = {"sentinel": sentinel} if grid else {}
        known = {"words": MARKUP, "weights": np.eye(4)[np.arange(6) % 4], "boxes": grid_boxes(2, 2)}
        records = [replace(r, **known, grid=grid, extras=extras) for r in load_attention(path)]
        save_attention(path, records)
    captions = json.loads(made.captions[2].read_text())
    made.captions[2].write_text(json.dumps([c | {"caption": " ".join(MARKUP)} for c in captions]))
    dataset = Dataset.load(made.dataset)
    shutil.copy(dataset.image_path(dataset.examples[0]), dataset.image_folder / FILE_NAME)
    examples = [replace(e, file=FILE_NAME, references=MARKUP) for e in dataset.examples]
    replace(dataset, name="flickr8k", examples=examples).save(made.dataset)

    plots, measured, attention = folder / "plots", folder / "claims.json", made.attention[:2]
    report.plots(made.scores, plots, settings)
    report.measure_claims(attention, made.captions, measured, settings, made.truth)
    report.claims(measured, folder / "tables", plots)
    output = tmp_path_factory.mktemp("alone") / "report.html"
    inputs = made.dataset, made.scores, made.captions, attention, list(plots.iterdir())
    report.html(*inputs, output, settings, measured)
    return output


@pytest.fixture
def page(browser, file):
    context = browser.new_context(offline=True)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type != "error" or faults.append(message))
    page.on("request", lambda sent: sent.url == file.as_uri() or faults.append(sent.url))
    page.goto(file.as_uri())
    yield page
    context.close()
    assert not faults


def test_the_file_holds_all_its_pictures(page):
    widths = page.locator("img").evaluate_all("images => images.map((i) => i.naturalWidth)")
    assert len(widths) == 6 + 2 and all(widths)


def test_a_column_sorts_both_ways_and_published_rows_stay_apart(page):
    table = page.locator("[data-table=comparison]")

    def column(body, number):
        return table.locator("tbody").nth(body).locator(f"td:nth-child({number})").all_inner_texts()

    table.get_by_role("button", name="CIDEr").click()
    assert column(0, 1) == ["best", "updown", "adaptive"]
    table.get_by_role("button", name="CIDEr").click()
    assert column(0, 1) == ["adaptive", "updown", "best"]
    table.get_by_role("button", name="Variant").press("Enter")
    assert column(0, 1) == ["adaptive", "best", "updown"]
    table.get_by_role("button", name="B-4").click()
    assert column(1, 6) == ["21.3", "19.5", "17.7", "–"]
    table.get_by_role("button", name="B-4").click()
    assert column(1, 6) == ["17.7", "19.5", "21.3", "–"]


@pytest.mark.parametrize("variant", ["adaptive", "updown"])
def test_pointing_at_a_word_shows_its_attention(page, variant):
    other, exhibit = page.locator(".exhibit").all()
    for step in range(4):
        exhibit.locator(f"[data-variant={variant}] .word").nth(step).hover()
        assert exhibit.locator("canvas").evaluate(BRIGHTEST_QUARTER) == step
    assert other.locator("canvas").evaluate(BRIGHTEST_QUARTER) is None
    assert ("sentinel 30%" in exhibit.locator("output").inner_text()) == (variant == "adaptive")
    exhibit.locator(".references").hover()
    assert exhibit.locator("canvas").evaluate(BRIGHTEST_QUARTER) is None


def test_the_keyboard_reaches_every_word(page):
    exhibit = page.locator(".exhibit").first
    exhibit.locator(".word").first.focus()
    for key, variant, step in ("ArrowRight", "adaptive", 1), ("Tab", "updown", 0):
        page.keyboard.press(key)
        assert exhibit.locator("canvas").evaluate(BRIGHTEST_QUARTER) == step
        assert exhibit.locator("output").inner_text().startswith(f"{variant}: {MARKUP[step]}")


def test_captions_names_and_notes_stay_text(page):
    exhibit = page.locator(".exhibit").first
    assert exhibit.locator("dd").all_inner_texts() == [" ".join(MARKUP)] * 3
    assert exhibit.locator(".references li").all_inner_texts() == MARKUP
    assert exhibit.locator(".file").inner_text() == FILE_NAME
    assert exhibit.locator("img").get_attribute("alt") == FILE_NAME
    assert " ".join(MARKUP) in page.locator(".notes li").all_inner_texts()
    assert page.locator("b").count() == 0


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
