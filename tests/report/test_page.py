"""The HTML report, in a real browser with no network."""

import io
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from report_samples import grid_boxes, write_experiment

from attncap.config.report import ReportSettings
from attncap.data.attention import load_attention, save_attention
from attncap.data.dataset import Dataset
from attncap.metrics.score_file import ScoreRecord
from attncap.stages import report

MARKUP = ["<b>a</b>", "&amp;", "5%_$", "=1", "</script>", '"{{x}}"']
NATS = np.linspace(0.5, 1.5, 12)
FILE_NAME = '=<b>&amp;"%_$.png'
TINTED_QUARTER = """canvas => {
  const opacity = [0, 1, 2, 3].map((i) => canvas.getContext("2d").getImageData(
    canvas.width * (0.25 + (i % 2) / 2), canvas.height * (0.25 + (i >> 1) / 2), 1, 1).data[3]);
  return Math.max(...opacity) ? opacity.indexOf(Math.max(...opacity)) : null;
}"""
WHOLLY_SEEN = """part => {
  const { left, top, right, bottom } = part.getBoundingClientRect();
  const corners = [[left + 4, top + 4], [right - 4, bottom - 4]];
  return corners.every((corner) => part.contains(document.elementFromPoint(...corner)));
}"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    runs = [("adaptive", 0, 1), ("updown", 0, 0.3), ("best", 0, 0)]
    return write_experiment(tmp_path_factory.mktemp("page"), runs)


@pytest.fixture(scope="module")
def file(made, tmp_path_factory):
    """Every caption with attention is MARKUP, and its word n looks at quarter n % 4."""
    folder = made.dataset.parent
    settings = ReportSettings(
        ablation={"rows": ["best"]}, gallery=2, notes=[" ".join(MARKUP)], published=True
    )
    for path, step, vocabulary in zip(made.scores, (1, 2, 3), "aab", strict=True):
        record = ScoreRecord.load(path)
        record.per_image.rows["perplexity"] = np.column_stack([step * NATS, np.ones(12)])
        record.scores.update(record.per_image.corpus())
        record.training["vocabulary"] = vocabulary
        record.save(path)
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
    page.locator("#ranking .gap").first.wait_for()
    yield page
    context.close()
    assert not faults


def test_the_file_holds_all_its_pictures(page):
    widths = page.locator("img").evaluate_all(
        "images => Promise.all(images.map((i) => i.decode().then(() => i.naturalWidth)))"
    )
    assert len(widths) == 5 + 10 + 2 and all(widths)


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
        assert exhibit.locator("canvas").evaluate(TINTED_QUARTER) == step
    assert other.locator("canvas").evaluate(TINTED_QUARTER) is None
    assert ("sentinel 30%" in exhibit.locator("output").inner_text()) == (variant == "adaptive")
    exhibit.locator(".references").hover()
    assert exhibit.locator("canvas").evaluate(TINTED_QUARTER) is None


def test_the_keyboard_reaches_every_word(page):
    exhibit = page.locator(".exhibit").first
    exhibit.locator(".word").first.focus()
    for key, variant, step in ("ArrowRight", "adaptive", 1), ("Tab", "updown", 0):
        page.keyboard.press(key)
        assert exhibit.locator("canvas").evaluate(TINTED_QUARTER) == step
        assert exhibit.locator("output").inner_text().startswith(f"{variant}: {MARKUP[step]}")


def test_captions_names_and_notes_stay_text(page):
    exhibit = page.locator(".exhibit").first
    assert exhibit.locator("dd").all_inner_texts() == [" ".join(MARKUP)] * 3
    assert exhibit.locator(".references li").all_inner_texts() == MARKUP
    assert exhibit.locator(".file").inner_text() == FILE_NAME
    assert exhibit.locator("img").get_attribute("alt") == FILE_NAME
    assert " ".join(MARKUP) in page.locator(".notes li").all_inner_texts()
    assert page.locator("#ranking dd").first.inner_text() == " ".join(MARKUP)
    assert page.locator("#ranking .file").first.inner_text() == FILE_NAME
    assert page.locator("b").count() == 0


def ranked(page):
    return [float(text.replace("−", "-")) for text in page.locator(".gap").all_inner_texts()]


def test_all_images_are_ranked_by_the_gap_between_two_variants(page, made):
    adaptive, updown, _ = (ScoreRecord.load(path).per_image.rows for path in made.scores)
    page.select_option("[name=variant]", label="updown")
    page.select_option("[name=against]", label="adaptive")
    gaps = sorted(100 * (updown["cider"] - adaptive["cider"]))
    assert ranked(page) == pytest.approx(gaps[:10], abs=0.11)
    page.get_by_role("button", name="Show more").click()
    assert ranked(page) == pytest.approx(gaps, abs=0.11) and page.locator(".more").is_hidden()
    worst = (updown["cider"] - adaptive["cider"]).argmin()
    said = [json.loads(made.captions[n].read_text())[worst]["caption"] for n in (1, 0)]
    assert page.locator("#ranking dd").all_inner_texts()[:2] == said
    page.select_option("[name=metric]", label="ROUGE-L")
    page.select_option("[name=order]", "-1")
    gaps = sorted(100 * (updown["rouge"] - adaptive["rouge"]), reverse=True)
    assert ranked(page) == pytest.approx(gaps[:10], abs=0.11)
    assert "12 of the 12 images have pictures" in page.locator("#ranking").inner_text()


def test_the_worst_perplexity_is_the_highest_and_needs_one_vocabulary(page):
    assert "Perplexity" not in page.locator("[name=metric]").inner_text()  # best against updown
    page.select_option("[name=variant]", label="adaptive")
    page.select_option("[name=metric]", label="Perplexity")
    assert ranked(page) == pytest.approx((np.exp(NATS) - np.exp(2 * NATS))[:10], abs=0.11)
    status = page.locator("#ranking [role=status]").inner_text()
    assert "adaptive is worse than updown on 0, and better on 12" in status


def test_captions_are_searched(page, made):
    said = [row["caption"] for row in json.loads(made.captions[1].read_text())]
    page.get_by_role("searchbox").fill("RED ")
    found = page.locator("#ranking dd").all_inner_texts()[1::2]
    assert found and sorted(found) == sorted(text for text in said if "red" in text)
    page.get_by_role("searchbox").fill("zebra (")
    assert page.locator("#ranking [role=status]").inner_text().startswith("0 of 12 images")


def test_the_lead_is_judged_under_the_scores(page):
    lead = page.locator("[data-table=comparison] .lead").inner_text()
    assert lead.startswith("best leads updown by") and "the noise" in lead


def pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"), int)


def test_the_key_runs_from_no_colour_to_that_of_the_most_attention(page):
    exhibit = page.locator(".exhibit").first
    exhibit.locator("[data-variant=adaptive] .word").first.focus()
    assert exhibit.locator(".key").inner_text().split() == ["less", "more", "attention"]
    ramp, picture = pixels(exhibit.locator(".ramp"))[4, 2:-2], pixels(exhibit.locator(".stage"))
    pinkness = ramp[:, 0] - ramp[:, 1]
    assert pinkness[0] < 10 and (np.diff(pinkness[::10]) > 0).all()
    most, least = (int(red - green) for red, green, _ in (picture[8, 8], picture[-8, -8]))
    assert most == pytest.approx(pinkness[-1], abs=20) and abs(least) < 10


@pytest.mark.parametrize("size", [(640, 400), (560, 320), (390, 700), (1200, 800)])
def test_a_word_and_its_picture_are_in_view_together(page, size):
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    exhibit = page.locator(".exhibit").first
    exhibit.locator(".references").evaluate("e => e.style.height = '200vh'")
    for word in exhibit.locator(".word").all()[::-5]:
        word.evaluate("e => { e.scrollIntoView(); e.focus(); }")
        page.evaluate("new Promise((done) => requestAnimationFrame(done))")
        for part in word, exhibit.locator("canvas"), exhibit.locator(".key"):
            assert part.evaluate(WHOLLY_SEEN)


def test_tabbing_to_another_exhibit_brings_its_picture_along(page):
    page.set_viewport_size({"width": 1200, "height": 600})
    first, second = page.locator(".exhibit").all()
    first.locator("[data-variant=updown] .word").first.focus()
    for key, exhibit, top in ("Tab", second, "innerHeight - 40"), ("Shift+Tab", first, "70"):
        word = exhibit.locator(".word[tabindex='0']").nth(0 if key == "Tab" else -1)
        word.evaluate(f"e => scrollBy(0, e.getBoundingClientRect().top - ({top}))")
        page.keyboard.press(key)
        page.evaluate("new Promise((done) => requestAnimationFrame(done))")
        for part in exhibit.locator(".word:focus"), exhibit.locator("canvas"):
            assert part.evaluate(WHOLLY_SEEN)


def test_a_phone_names_the_columns_beyond_the_edge_and_keeps_words_whole(page):
    card = page.locator("[data-table=comparison]")
    page.set_viewport_size({"width": 390, "height": 800})
    card.locator(".beyond").wait_for()
    hint = card.locator(".beyond").inner_text()
    assert "CIDEr" in hint and "Variant" not in hint
    lines = card.locator("td").first.evaluate(
        """cell => {
          cell.textContent = "Transformerdecoder";
          const range = document.createRange();
          range.selectNodeContents(cell);
          return range.getClientRects().length;
        }"""
    )
    assert lines == 1
    page.set_viewport_size({"width": 1400, "height": 800})
    card.locator(".beyond").wait_for(state="hidden")


def test_a_phone_shows_plots_row_names_and_links_whole(page):
    page.set_viewport_size({"width": 390, "height": 800})
    for link in page.locator("nav a").all():
        assert link.evaluate(WHOLLY_SEEN)
    page.wait_for_function(
        "[...document.querySelectorAll('.plot')].every((i) => i.naturalWidth < 500)"
    )
    for scale in page.locator(".plot").evaluate_all(
        "all => all.map((i) => i.width / i.naturalWidth)"
    ):
        assert scale * 9 * 130 / 72 > 11  # pixels, of letters drawn at 9 points and 130 dpi
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    table = page.locator("[data-table=comparison] .scroll")
    table.scroll_into_view_if_needed()
    assert table.evaluate("e => { e.scrollLeft = 9999; return e.scrollLeft; }") > 100
    for cell in table.locator("td").first, table.locator("th").last:
        assert cell.evaluate(WHOLLY_SEEN)


def test_a_dark_theme_darkens_tables_and_plots_but_not_paper(page):
    parts = page.locator("[data-table=comparison]"), page.locator(".plot").first
    assert all(pixels(part).mean() > 180 for part in parts)
    page.emulate_media(color_scheme="dark")
    assert all(pixels(part).mean() < 80 < 200 < pixels(part).max() for part in parts)
    page.emulate_media(media="print")
    assert all(pixels(part).mean() > 180 for part in parts)


def test_no_table_is_cut_off_on_paper(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})  # A4, less its margins
    assert max(page.locator("table").evaluate_all("all => all.map((t) => t.offsetWidth)")) <= 718
    assert page.locator("nav").is_hidden()


def test_pictures_fill_what_room_is_left_starting_with_the_widest_gaps(made, tmp_path, monkeypatch):
    def written():
        inputs = made.dataset, made.scores[:2], made.captions[:2], [], []
        report.html(*inputs, tmp_path / "a.html", ReportSettings(resamples=10, gallery=1))
        return (tmp_path / "a.html").read_bytes()

    monkeypatch.setattr("attncap.report.plots.plot_scores", lambda *_, **__: None)
    limit = len(written()) - 6000
    monkeypatch.setattr("attncap.report.page.MOST_BYTES", limit)
    kept = json.loads(re.search(rb'id="thumbnails".*?>(.*?)<', text := written())[1])
    assert limit - 6000 < len(text) <= limit and f"{len(kept)} of the 12 images".encode() in text
    one, other = (ScoreRecord.load(path).per_image.rows["cider"] for path in made.scores[:2])
    assert sorted(map(int, kept)) == sorted(np.argsort(-abs(one - other))[: len(kept)])
