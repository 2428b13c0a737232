"""The real workflow on a few scenes, and the commands that use what it made."""

import csv
import json
import shutil

import pytest
from PIL import Image
from running import TINY, attncap, planned, read_table, snakemake

import attncap as package
from attncap.config.checking import merge
from attncap.errors import InputError
from attncap.metrics.java import find_java
from attncap.models.file import ModelFile

pytestmark = pytest.mark.workflow

RUN = ["soft", "updown", "mine", "updown_scst", "pair"]
SETTINGS = merge(
    TINY,
    {"dataset": {"scenes": {"train": 300, "val": 10, "test": 40}}},
    {
        "work_dir": "work folder's",
        "run": RUN,
        "scorer": "auto",
        "defaults": {"training": {"epochs": 10}},
        "variants": {
            "mine": {"extends": "updown_saliency", "model": {"arnet": "both", "sentinel": True}},
            "pair": {"ensemble": ["soft", "updown"]},
        },
        "report": {"ablation": {"rows": ["mine"]}},
        "compute": {"shards": 1},
    },
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("a project")
    snakemake(path, SETTINGS)
    return path


@pytest.fixture
def results(folder):
    return folder / "results" / "scenes"


def model(folder, variant):
    return folder / "work folder's" / "scenes" / "models" / f"{variant}.seed1.safetensors"


def workflow_captions(folder, variant):
    """By the image's path."""
    work = folder / "work folder's" / "scenes"
    files = {row[0]: row[1] for row in json.loads((work / "dataset.json").read_text())["examples"]}
    stored = json.loads((folder / f"results/scenes/captions/{variant}.seed1.json").read_text())
    return {str(work / "scenes" / files[row["image_id"]]): row["caption"] for row in stored}


def test_it_ends_in_tables_plots_and_pictures(results):
    table = read_table(results / "tables" / "comparison.csv")
    assert list(table) == RUN
    for variant, row in table.items():
        scores = json.loads((results / "scores" / f"{variant}.seed1.json").read_text())
        assert float(row["CIDEr"]) == pytest.approx(scores["CIDEr"], abs=1e-4)
        assert float(row["CIDEr"]) > 1.5 * float(row["CIDEr_shuffled"])
        assert (scores["METEOR"] is None) == (find_java() is None)
        assert "resnet18.a1_in1k@64" in scores["signature"]
        assert "beam:3" in scores["signature"]
    assert list(read_table(results / "tables" / "ablation.csv")) == ["updown", "mine"]
    with (results / "tables" / "mechanisms.csv").open() as file:
        measured = {(row["variant"], row["mechanism"]) for row in csv.DictReader(file)}
    assert measured == {("mine", "sentinel"), ("mine", "saliency")}
    for name in ("plots/scores.png", "plots/sentinel.png", "pictures/attention/mine.png"):
        assert len(Image.open(results / name).getcolors(2**24)) > 100  # it is not blank
    assert "updown_scst" in (results / "pictures" / "report.html").read_text()


def test_a_second_run_does_nothing(folder):
    assert "Nothing to be done" in snakemake(folder, SETTINGS)
    elsewhere = {"compute": {"threads": 2, "device": "cpu", "checkpoint_minutes": 9}}
    assert "Nothing to be done" in snakemake(folder, merge(SETTINGS, elsewhere), "-n")


@pytest.mark.parametrize(
    ("change", "trained", "decoded"),
    [
        ({"mine": {"model": {"dropout": 0.4}}}, {"mine"}, {"mine"}),
        ({"soft": {"training": {"epochs": 3}}}, {"soft"}, {"soft", "pair"}),
        ({"mine": {"decoding": {"beam": 5}}}, set(), {"mine"}),
    ],
)
def test_changing_one_variant_reruns_it_alone(folder, change, trained, decoded):
    jobs = planned(snakemake(folder, merge(SETTINGS, {"variants": change}), "-n"))
    for rule, expected in [("train", trained), ("decode", decoded), ("extract", set())]:
        found = {wildcards for name, wildcards in jobs if name == rule}
        assert found == {f"variant={variant}, seed=1" for variant in expected}


def test_other_regions_are_pooled_again_with_no_network(folder):
    other = merge(SETTINGS, {"features": {"regions": {"count": 5}}})
    jobs = planned(snakemake(folder, other, "-n"))
    assert [job for job in jobs if job[0] in ("extract", "pool")] == [
        ("pool", "features=regions, shard=0")
    ]


def test_tuning_on_validation_trains_nothing_and_leaves_test_results_alone(folder):
    plan = snakemake(folder, SETTINGS | {"evaluate_on": "val"}, "-n")
    assert {"decode", "score", "tables"} <= {rule for rule, _ in planned(plan)}
    assert "train" not in {rule for rule, _ in planned(plan)}
    assert "results/scenes/validation/scores" in plan
    assert "results/scenes/scores" not in plan


@pytest.mark.parametrize("variant", ["mine", "pair"])
def test_caption_gives_the_workflows_captions(folder, variant, tmp_path):
    expected = workflow_captions(folder, variant)
    assert len(set(expected.values())) > 1
    shutil.copy(model(folder, variant), tmp_path / "alone.safetensors")
    found = json.loads(
        attncap(tmp_path, "caption", "alone.safetensors", *expected, "--json").stdout
    )
    assert {row["image"]: row["caption"] for row in found} == expected


def test_several_models_decode_as_the_configured_ensemble(folder):
    captioner = package.Captioner(model(folder, "soft"), model(folder, "updown"))
    expected = workflow_captions(folder, "pair")
    assert {path: captioner(path) for path in expected} == expected


def test_one_bad_photo_is_named_and_the_others_are_captioned(folder, tmp_path):
    (first, caption), (second, _), *_ = workflow_captions(folder, "soft").items()
    (tmp_path / "photos" / "more").mkdir(parents=True)
    shutil.copy(first, tmp_path / "photos" / "é.PNG")
    shutil.copy(second, tmp_path / "photos" / "more" / "é.png")
    (tmp_path / "photos" / "broken.jpg").write_text("not a photo")
    arguments = [model(folder, "soft"), "photos", "--n-best", "3", "--attention", "seen", "--json"]
    done = attncap(tmp_path, "caption", *arguments, check=False)

    assert done.returncode == 1
    assert "broken.jpg" in done.stderr
    assert "Traceback" not in done.stderr
    rows = {row["image"]: row for row in json.loads(done.stdout)}
    assert rows["photos/é.PNG"]["caption"] == caption
    for row in rows.values():
        scores = [entry["score"] for entry in row["n_best"]]
        assert scores == sorted(set(scores), reverse=True)
        assert len(scores) == 3
    assert len({Image.open(tmp_path / row["attention"]).tobytes() for row in rows.values()}) == 2


def test_wrong_model_files_are_refused(folder, tmp_path):
    whole = model(folder, "soft").read_bytes()
    cases = {
        "cut short": whole[: len(whole) // 2],
        "not a model file": b"PK\x03\x04 a pickle in a zip",
        "newer than this attncap reads": whole.replace(b'version":"3"', b'version":"9"'),
        "not an attncap model": whole.replace(b'"attncap"', b'"another"'),
        "do not fit its settings": whole.replace(b'hidden_size\\":96', b'hidden_size\\":95'),
    }
    for message, contents in cases.items():
        (tmp_path / "model").write_bytes(contents)
        with pytest.raises(InputError, match=message):
            package.Captioner(tmp_path / "model")

    file = ModelFile.load(model(folder, "soft"))
    other = file.header.model_copy(update={"words": file.header.words[::-1]})
    ModelFile(other, file.weights).save(tmp_path / "other")
    with pytest.raises(InputError, match="vocabulary differs"):
        package.Captioner(model(folder, "soft"), tmp_path / "other")
