import csv
import hashlib
import json
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from coco_archives import serve
from shared_data import real_data

import attncap
from attncap.cli import main
from attncap.config.metrics import resolve_metrics
from attncap.config.report import ReportSettings
from attncap.data.dataset import Dataset, Example
from attncap.data.tokeniser import scoring_tokens
from attncap.errors import ConfigError, InputError
from attncap.metrics import chair
from attncap.stages import report, score
from attncap.util.digests import noting
from attncap.util.files import write_json
from attncap.workflow.jobs import Jobs
from attncap.workflow.layout import Run
from attncap.workflow.plan import Plan

WORDS = """person, man, baby, passenger
dog, puppy
hot dog
knife
train
toilet
chair, seat
bus
"""
# The annotated classes, a reference and a caption: 0 of 2, 2 of 3, 0 of 0 and 1 of 1 are absent.
CASES = {
    11: (["dog"], "a man and his pet", "A man with a puppy."),
    12: (["hot dog"], "lunch", "Dogs eat hot dogs with knives"),
    13: ([], "a field", "a field"),
    14: (["person"], "a platform", "a passenger train"),
}


def file_name(image):
    return f"COCO_val2014_{image:012}.jpg"


def write_instances(path, present):
    names = sorted({name for classes in present.values() for name in classes})
    objects = [(image, name) for image, classes in present.items() for name in classes]
    stored = {
        "images": [{"id": image, "file_name": file_name(image)} for image in present],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": i, "category_id": names.index(name)} for i, name in objects],
    }
    write_json(path, stored)
    return path


@pytest.fixture
def files(tmp_path):
    (tmp_path / "words.txt").write_text(WORDS)
    path = write_instances(tmp_path / chair.INSTANCES, {i: case[0] for i, case in CASES.items()})
    return {"instances": str(path), "synonyms": str(tmp_path / "words.txt")}


def scored(settings):
    references, captions = ({i: case[n] for i, case in CASES.items()} for n in (1, 2))
    found = attncap.score(references, captions, fast=True, metrics={"chair": settings})
    return found["CHAIRs"], found["CHAIRi"]


def test_the_published_figures_and_every_captions_objects(tmp_path):
    published, words = (real_data(f"chair/{name}") for name in ("published.json", "synonyms.txt"))
    assert hashlib.sha256(words.read_bytes()).hexdigest() == chair.SHA256[chair.SYNONYMS]
    stored = json.loads(published.read_bytes())
    cases = {case["image_id"]: case for case in stored["sentences"]}
    path = write_instances(tmp_path / "i.json", {i: case["present"] for i, case in cases.items()})
    settings = {"chair": {"instances": str(path), "synonyms": str(words)}}
    captions = {image: case["caption"] for image, case in cases.items()}
    found = attncap.score(dict.fromkeys(cases, "nothing"), captions, fast=True, metrics=settings)
    for key in "CHAIRs", "CHAIRi":
        assert found[key] == pytest.approx(stored[key], abs=1e-9)
    known = chair.ObjectWords(words)
    for case in cases.values():
        assert known.mentions(scoring_tokens(case["caption"], "ptb")) == case["named"]


@pytest.mark.parametrize(
    ("tokens", "named"),
    [
        ("men with puppies and a baby", ["person", "dog", "person"]),
        ("a baby dog eats hot dogs", ["dog", "hot dog"]),
        ("train tracks and a seat", ["chair"]),
        ("the seat of a toilet", ["toilet"]),
        ("a bus behind buses", ["bus"]),
    ],
)
def test_the_authors_rules_for_words(files, tokens, named):
    assert chair.ObjectWords(Path(files["synonyms"])).mentions(tokens) == named


def test_the_command_finds_the_instances_beside_the_references(files, tmp_path):
    for name, column in ("references", 1), ("predictions", 2):
        write_json(tmp_path / f"{name}.json", {file_name(i): c[column] for i, c in CASES.items()})
    options = [f"--{name}={tmp_path / name}.json" for name in ("references", "predictions")]
    options += ["--fast", "--json", "--metric", f"chair.synonyms={files['synonyms']}"]
    found = json.loads(CliRunner().invoke(main, ["score", *options]).stdout)
    assert (found["CHAIRs"], found["CHAIRi"]) == (2 / 4, 3 / 6)
    assert found["signature"].endswith(f"chair:{hashlib.sha256(WORDS.encode()).hexdigest()[:8]}")


def test_a_table_has_both_with_intervals_and_a_rerun_knows_the_files(files, tmp_path):
    examples = [Example(i, f"val2014/{file_name(i)}", "test", [c[1]], []) for i, c in CASES.items()]
    Dataset("coco", tmp_path, examples).save(tmp_path / "dataset")
    write_json(tmp_path / "run", {"signature": {}, "training": {}})
    metrics, scores = resolve_metrics({"chair": files}), []
    for variant, column in ("human", 1), ("model", 2):
        said = [{"image_id": i, "caption": case[column]} for i, case in CASES.items()]
        write_json(tmp_path / "said", said)
        scores.append(tmp_path / f"{variant}.json")
        paths = [tmp_path / name for name in ("dataset", "said", "run")]
        with noting() as noted:
            score.score(*paths, scores[-1], variant, 1, scorer="fast", metrics=metrics)
        assert noted.keys() >= set(files.values())
    report.tables(scores, tmp_path, "coco", ReportSettings(resamples=200, columns=["CHAIRs"]))
    assert "| human | **0.0** |\n| model | 50.0 |" in (tmp_path / "comparison.md").read_text()
    _, row = csv.DictReader((tmp_path / "intervals.csv").read_text().splitlines())
    for key in "CHAIRs", "CHAIRi":
        assert float(row[f"{key}_low"]) < float(row[key]) == 0.5 < float(row[f"{key}_high"])


def test_downloads_are_checked_and_then_need_no_network(files, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "annotations.zip", "w") as archive:
        archive.write(files["instances"], chair.INSTANCES)
    with serve(tmp_path) as server:
        root = f"http://127.0.0.1:{server.server_port}"
        settings = {"instances": f"{root}/annotations.zip", "synonyms": f"{root}/words.txt"}
        monkeypatch.setitem(chair.SHA256, settings["synonyms"], "0" * 64)
        with pytest.raises(InputError, match=r"words\.txt: its sha256 checksum"):
            score.fetch([chair.ChairSettings(**settings)], tmp_path / "fetched")
        chair.SHA256[settings["synonyms"]] = hashlib.sha256(WORDS.encode()).hexdigest()
        score.fetch([chair.ChairSettings(**settings)], tmp_path / "fetched")
    assert scored(settings) == (0.5, 0.5)


def test_a_workflow_takes_the_instances_of_a_local_copy_or_else_cocos_archive(files, tmp_path):
    def instances(**dataset):
        jobs = Jobs(Plan({"dataset": dataset, "metrics": ["chair"], "work_dir": tmp_path / "w"}))
        fetched, used = jobs.fetch_metrics(), jobs.score(Run("soft", 1))
        assert fetched.settings["metrics"] == used.settings["metrics"][-1:]
        return fetched.settings["metrics"][0]["instances"]

    (tmp_path / "a.jpg").touch()
    assert instances(name="coco", folder=tmp_path) == files["instances"]
    assert instances(name="coco") == chair.ANNOTATIONS
    assert instances(name="flickr8k") is None


def test_bad_input_is_named(files, tmp_path):
    with pytest.raises(ConfigError, match=r"chair\.instances=FILE"):
        scored(files | {"instances": None})
    with pytest.raises(InputError, match=r"words\.txt: not COCO's instances"):
        scored(files | {"instances": files["synonyms"]})
    for present, message in [
        ({11: ["dog"], 12: []}, r"other\.json: does not list these images.*: 13, 14"),
        ({11: ["yak"]}, r"words\.txt: has no line for these classes .*: yak"),
    ]:
        with pytest.raises(InputError, match=message):
            scored(files | {"instances": str(write_instances(tmp_path / "other.json", present))})
