import json

import numpy as np
import pytest
from report_samples import grid_boxes, write_experiment

from attncap.config.report import ClaimSettings, ReportSettings
from attncap.data.attention import Attention
from attncap.data.scenes import Shape
from attncap.errors import InputError
from attncap.report.claim_tables import claim_results
from attncap.report.claims import judge, measure_grounding, measure_relations, measure_sentinel
from attncap.report.estimates import Mean, estimate, finding, proportion
from attncap.report.outputs import claim_plot_files, claim_table_files
from attncap.stages import report

# The circle fills half of the top left quarter; the square and the star fill the right quarters.
SHAPES = [
    Shape("red", "circle", (0, 0, 0.25, 0.5)),
    Shape("blue", "square", (0.5, 0, 1, 0.5)),
    Shape("green", "star", (0.5, 0.5, 1, 1)),
]
TRUTH = {str(image): SHAPES for image in range(40)}


def attention(caption, weights, image=0, **extras):
    words = caption.split()
    weights = np.broadcast_to(np.array(weights, float), (len(words), 4))
    return Attention(image, words, weights, grid_boxes(2, 2), (2, 2), extras)


def test_the_sentinel_ranks_frequent_words_by_mean_weight():
    records = [
        attention("a dog of note", 0, 0, sentinel=np.array([0.5, 0.1, 0.9, 1.0])),
        attention("a dog of a", 0, 1, sentinel=np.array([0.6, 0.3, 0.7, 0.7])),
    ]
    found = measure_sentinel(records, ClaimSettings(min_count=2), 100)
    ranking = [(entry["word"], entry["count"], entry["weight"]) for entry in found["words"]]
    assert ranking == [("of", 2, 0.8), ("a", 3, 0.6), ("dog", 2, 0.2)]
    assert found["difference"]["value"] == pytest.approx(3.4 / 5 - 1.4 / 3, abs=1e-6)
    commonest = measure_sentinel(records, ClaimSettings(words=1, min_count=1), 100)
    assert [entry["word"] for entry in commonest["words"]] == ["a"]


def test_grounding_counts_the_names_words_and_only_the_weight_on_the_image():
    # Half of the weight on the name's two words went to a sentinel.
    weights = [[0, 0, 1, 0], [0.5, 0, 0, 0], [0.3, 0.2, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]
    found = measure_grounding([attention("a red circle black star", weights)], TRUTH, 100)
    assert found["names"] == 1
    assert found["named"]["value"] == pytest.approx(0.8 * 0.5)
    assert (found["uniform"], found["ceiling"]) == (0.125, 0.5)
    assert found["other_shape"] == pytest.approx((0.2 + 0) / 2)


def test_grounding_weighs_overlapping_regions_by_their_own_area():
    boxes = np.array([[0, 0, 1, 1], [0.6, 0.1, 0.7, 0.2], [0.7, 0.3, 0.7, 0.3]])
    record = Attention(0, ["blue", "square"], np.array([[0.4, 0.5, 0.1]] * 2), boxes)
    assert measure_grounding([record], TRUTH, 10)["named"]["value"] == pytest.approx(0.1 + 0.5)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0, 1, 0, 0], "holds"),
        ([0.25] * 4, "undecided"),
        ([0, 0, 1, 0], "the opposite"),
        ([0, 0.3, 0, 0.7], "any shape"),
    ],
)
def test_a_claim_that_fails_is_reported_as_failing(weights, expected):
    records = [attention("a blue square", weights, image) for image in range(10)] * 2
    claims = {
        "sentinel": {},
        "grounding": {"model": measure_grounding(records, TRUTH, 100)},
        "relations": {"variants": {}, "layout": None},
    }
    assert claim_results(claims)[0].tables[0].rows[0][-1].text == expected


@pytest.mark.parametrize(
    ("caption", "outcomes"),
    [
        ("a red circle is left of a blue square", [("true", 0.25)]),
        ("there is a blue square to the left of a red circle", [("false", 0.25)]),
        ("a red circle lies above a blue square", [("false", 0.25)]),
        ("a red circle is above a green star", [("true", 0.5)]),
        ("a green star is below a blue square", [("true", 0.25)]),
        ("a green star is right of a red circle", [("true", 0.5)]),
        ("a red square is left of a blue square", [("wrong_shape", 0)]),
        ("a red circle is left of a red circle", [("wrong_shape", 0)]),
        (
            "a red circle left of a blue square below a green star",
            [("true", 0.25), ("false", 0.25)],
        ),
        ("a red circle is left of a", []),
        ("", []),
    ],
)
def test_each_stated_relation_is_judged(caption, outcomes):
    assert list(judge(caption, SHAPES)) == outcomes


def test_wrong_shapes_do_not_count_against_relations():
    true, false = (f"a red circle is {side} of a blue square" for side in ("left", "right"))
    captions = {
        "transformer": [true] * 20 + [false] * 20,
        "transformer_sca": [true] * 30 + ["a red star is above a blue square"] * 9 + ["a"],
    }
    by_image = {variant: list(enumerate(texts)) for variant, texts in captions.items()}
    found = measure_relations(by_image, TRUTH, ClaimSettings(), 500)
    sca = found["variants"]["transformer_sca"]
    assert [sca[key] for key in ("true", "false", "wrong_shape", "no_relation")] == [30, 0, 9, 1]
    assert (sca["share"]["value"], sca["chance"]) == (1, 0.25)
    difference = found["layout"]["difference"]
    assert 0.3 < difference["low"] < difference["value"] == 0.5 < difference["high"] < 0.7


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([0.2], "undecided; holds in this run"),
        ([0.2, 0.21, 0.19], "holds"),
        ([0.4, 0.3, -0.1], "undecided"),
    ],
)
def test_a_claim_counts_seeds(gaps, expected):
    records = [
        attention("a dog", 0, image, sentinel=np.array([0.5 + gap, 0.5]))
        for gap in gaps
        for image in range(30)
    ]
    found = measure_sentinel(records, ClaimSettings(), 500)["difference"]
    assert (found["value"], finding(found)) == (pytest.approx(0.2), expected)


def mean_of(values, repeats=1):
    mean = Mean()
    for image, value in list(enumerate(values)) * repeats:
        mean.add(image, value)
    return mean


def test_wilsons_interval_ends_where_the_score_test_rejects():
    found = proportion(mean_of([1] * 8 + [0] * 2))
    for end, sign in (found["low"], 1), (found["high"], -1):
        assert (0.8 - end) / (end * (1 - end) / 10) ** 0.5 == pytest.approx(sign * 1.96, abs=1e-3)


def test_repeating_an_image_does_not_narrow_an_interval():
    values = [0, 1] * 50
    once = estimate(mean_of(values), 2000)
    assert (once["low"], once["high"]) == pytest.approx((0.402, 0.598), abs=0.015)
    assert estimate(mean_of(values, repeats=3), 2000) == once
    assert proportion(mean_of(values, repeats=3)) == proportion(mean_of(values))


@pytest.mark.parametrize("variant", ["soft", "adaptive"])
@pytest.mark.parametrize("scenes", [False, True])
def test_the_stages_write_the_files_that_rules_declare(tmp_path, variant, scenes):
    made = write_experiment(tmp_path, [(variant, 0, 0), (variant, 1, 0)], images=1)
    measured, output = tmp_path / "claims.json", tmp_path / "out"
    truth = made.truth if scenes else None
    settings = ReportSettings(claims={"min_count": 1})
    report.measure_claims(made.attention, made.captions, measured, settings, truth)
    report.claims(measured, output, output)
    sentinel = variant == "adaptive"
    declared = claim_table_files(sentinel, scenes) + claim_plot_files(sentinel, scenes)
    assert {path.name for path in output.glob("*")} == set(declared)
    if scenes:
        assert json.loads(measured.read_text())["relations"]["variants"][variant]["true"] == 2


def test_a_model_that_names_nothing_gets_its_tables_and_no_empty_plots(tmp_path):
    silent = [attention("", 0, sentinel=np.zeros(0))]
    claims = {
        "format_version": 1,
        "sentinel": {"m": measure_sentinel(silent, ClaimSettings(), 10)},
        "grounding": {"m": measure_grounding(silent, TRUTH, 10)},
        "relations": measure_relations({"m": [(0, "")]}, TRUTH, ClaimSettings(), 10),
    }
    (tmp_path / "claims.json").write_text(json.dumps(claims, allow_nan=False))
    report.claims(tmp_path / "claims.json", tmp_path, tmp_path)
    assert (
        "| m | 0 | – | – | – | – | – | too few cases |" in (tmp_path / "grounding.md").read_text()
    )
    assert not list(tmp_path.glob("*.png"))


def test_unusable_files_are_named(tmp_path):
    made = write_experiment(tmp_path, [("soft", 0, 0)], images=1)
    with pytest.raises(InputError, match=r"soft\.seed0\.json: not an attncap claims file"):
        report.claims(made.scores[0], tmp_path, tmp_path)
    with pytest.raises(InputError, match=r"truth\.json: expected a name such as"):
        report.measure_claims([made.truth], [], tmp_path / "out.json", ReportSettings())
    with pytest.raises(InputError, match="99: not a picture of this truth file"):
        measure_grounding([attention("a", 0, image=99)], TRUTH, 10)
