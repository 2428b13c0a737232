from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageColor
from report_samples import grid_boxes, write_experiment

from attncap.config.report import ReportSettings
from attncap.data.attention import Attention, load_attention, save_attention
from attncap.data.dataset import Dataset
from attncap.errors import InputError
from attncap.report.gallery import choose_exhibits
from attncap.report.outputs import picture_files
from attncap.report.pictures import ACCENT, draw_attention, overlay
from attncap.stages import report

GREY = Image.new("RGB", (180, 120), (128, 128, 128))


def change(image, attention, step):
    return np.abs(np.asarray(overlay(image, attention, step), int) - np.asarray(image)).sum(2)


@pytest.mark.parametrize("shade", ["black", "grey", "white"])
@pytest.mark.parametrize("grid", [(2, 3), None])
def test_more_attention_stands_out_more_on_any_picture(grid, shade):
    weights = np.array([np.roll(np.arange(6), step) for step in range(6)]) / 15
    attention = Attention(0, list("abcdef"), weights, grid_boxes(2, 3), grid)
    for step in range(6):
        centres = change(Image.new("RGB", GREY.size, shade), attention, step)[30::60, 30::60]
        assert centres.argsort(None).tolist() == weights[step].argsort().tolist()
        assert centres.min() < 5 and centres.max() > 150


def test_the_strongest_box_is_labelled_with_its_class_inside_the_picture(tmp_path):
    def drawn(*labels):
        boxes = np.array([[0, 0, 0.5, 0.5], [0.9, 0.5, 1, 1]])
        attention = Attention(0, ["a"], np.array([[0.2, 0.8]]), boxes, labels=labels)
        save_attention(tmp_path / "a.npz", [attention])
        return np.asarray(overlay(GREY, load_attention(tmp_path / "a.npz")[0], 0))

    assert (drawn("sky", "") == drawn()).all()
    rows, columns, _ = (drawn("sky", "fire hydrant") != drawn()).nonzero()
    assert rows.min() >= 60 and columns.min() < 100


def test_a_picture_has_a_key_even_with_no_attention(tmp_path):
    attention = Attention(0, [], np.zeros((0, 4)), grid_boxes(2, 2), (2, 2))
    draw_attention(GREY, attention, tmp_path / "a.png")
    red, green, _ = np.asarray(Image.open(tmp_path / "a.png"), int).transpose(2, 0, 1)
    row = (red - green)[(red - green).max(1).argmax()]
    ramp = row[row > 20]
    assert len(ramp) > 40 and (np.diff(ramp) > 0).all()


def test_the_image_stays_plain_while_the_sentinel_has_the_weight():
    weights = np.array([[1, 0, 0, 0], [0.02, 0, 0, 0]])
    attention = Attention(0, ["dog", "of"], weights, grid_boxes(2, 2), (2, 2))
    looking, resting = (change(GREY, attention, step)[20, 30] for step in (0, 1))
    assert looking > 150 > 15 > resting


@pytest.mark.parametrize("name", ["sentinel", "saliency"])
def test_an_extra_slots_bar_is_as_long_as_its_weight(tmp_path, name):
    def filled(weight):
        weights, extras = np.full((1, 4), (1 - weight) / 4), {name: np.array([weight])}
        attention = Attention(0, ["a"], weights, grid_boxes(2, 2), (2, 2), extras)
        draw_attention(GREY, attention, tmp_path / "a.png")
        return (
            (np.asarray(Image.open(tmp_path / "a.png")) == ImageColor.getrgb(ACCENT)).all(2).sum()
        )

    assert filled(0) == 0
    assert filled(0.8) / filled(0.2) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
@pytest.mark.parametrize("words", [[], ["x" * 200, "größe", "犬", "a\nb"]])
@pytest.mark.parametrize(
    ("boxes", "grid"),
    [
        (np.array([[-0.1, 0, 1.2, 1], [1, 1, 1, 1]]), None),
        (np.zeros((0, 4)), None),
        (np.array([[0.45, 0.45, 0.55, 0.55]]), (1, 1)),
    ],
)
def test_odd_images_captions_and_boxes_are_drawn(tmp_path, size, words, boxes, grid):
    attention = Attention(0, words, np.full((len(words), len(boxes)), 0.5), boxes, grid)
    draw_attention(Image.new("L", size), attention, tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as drawn:
        assert drawn.format == "JPEG" and drawn.width > 176 * (1 + len(words))


def test_the_stage_writes_the_files_that_rules_declare(tmp_path):
    made = write_experiment(tmp_path, [("soft", 0, 0), ("updown", 0, 0), ("updown", 1, 0)], 2)
    output = tmp_path / "pictures"
    report.pictures(made.dataset, made.captions, made.attention, output, ReportSettings())
    written = {path.relative_to(output).as_posix() for path in output.rglob("*.png")}
    assert written == set(picture_files(made.attention)) and len(written) == 3


def test_exhibits_pair_each_image_with_its_own_captions_and_attention(tmp_path):
    made = write_experiment(tmp_path, [("soft", 0, 0), ("best", 0, 0), ("soft", 1, 1)])
    dataset = Dataset.load(made.dataset)
    exhibits = choose_exhibits(dataset, made.captions, made.attention[::2], 5)
    assert len({exhibit.name for exhibit in exhibits}) == 5
    for exhibit in exhibits:
        references = [reference.lower().rstrip(".") for reference in exhibit.references]
        assert exhibit.captions["soft"] in references and exhibit.captions["best"] in references
        assert list(exhibit.attention) == ["soft"]
        assert exhibit.attention["soft"].image_id == exhibit.name
    with pytest.raises(InputError, match="no image of the data set scenes is captioned"):
        choose_exhibits(replace(dataset, examples=dataset.split("train")), made.captions, [], 5)
