"""The user's own families, feature sources and metrics."""

import json
import os
import shutil

import pytest
from running import FEW_SCENES, TINY, attncap, planned, read_table, run, snakemake, write_settings
from shared_data import ROOT
from warm_python import warm_python

from attncap.config.checking import merge

pytestmark = pytest.mark.workflow
EXAMPLE = ROOT / "examples" / "own_family"

# A source of two boxes' mean colours, and a family that reads nothing but their places.
PLUGIN = """
import numpy as np
import torch
from helpers import darken

from attncap import register
from attncap.config.features import RegionSettings
from attncap.features.extractor import Extractor
from attncap.features.store import ImageFeatures
from attncap.models.decoder import Features
from attncap.models.updown import UpDown, UpDownSettings


class HalvesSettings(RegionSettings):
    source: str = "halves"
    gain: float = 1


@register(HalvesSettings)
class Halves(Extractor):
    def compute(self, batch):
        found = []
        for image in batch:
            (width, height), halves = image.size, np.array_split(image.pixels[0], 2)
            colours = np.stack([self.settings.gain * half.mean((0, 1)) for half in halves])
            boxes = np.array([[0, 0, width, height / 2], [0, height / 2, width, height]])
            found.append(ImageFeatures.padded(colours, boxes, 3, image.size))
        return found


class PlacedSettings(UpDownSettings):
    needs_boxes = True
    family: str = "placed"


@register(PlacedSettings)
class Placed(UpDown):
    def encode(self, features):
        assert features.boxes[0, :2].tolist() == [[0, 0, 1, 0.5], [0, 0.5, 1, 1]]
        return super().encode(Features(darken(features.values), features.mask))
"""
SETTINGS = merge(
    TINY,
    FEW_SCENES,
    {
        "plugins": ["my ideas/mine.py", str(EXAMPLE / "word_precision.py")],
        "features": {"halves": {"kind": "regions", "source": "halves", "gain": 0.01}},
        "variants": {
            "placed": {"features": "halves", "model": {"family": "placed"}},
            "plain": {"extends": "updown", "features": "halves"},
        },
        "run": ["placed", "plain"],
        "metrics": ["word_precision"],
    },
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugins")
    (path / "my ideas").mkdir()
    (path / "my ideas" / "mine.py").write_text(PLUGIN)
    (path / "my ideas" / "helpers.py").write_text("def darken(x):\n    return x / 2  # half\n")
    snakemake(path, SETTINGS)
    return path


def test_all_three_kinds_reach_the_table(folder):
    results = folder / "results" / "scenes"
    row = read_table(results / "tables" / "comparison.csv")["placed"]
    data = json.loads((folder / "work" / "scenes" / "dataset.json").read_text())
    words = {own[0]: set(" ".join(own[4]).split()) for own in data["examples"]}
    captions = json.loads((results / "captions" / "placed.seed1.json").read_text())
    said = {own["image_id"]: set(own["caption"].split()) for own in captions}
    expected = sum(len(own & words[image]) / len(own) for image, own in said.items()) / len(said)
    assert float(row["word_precision"]) == pytest.approx(expected, abs=1e-6)
    assert "regions/halves" in (results / "tables" / "comparison.md").read_text()
    assert "Word precision" in (results / "tables" / "intervals.md").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "reruns"),
    [
        ("helpers.py", "# half", "# a half", False),
        ("helpers.py", "x / 2", "x / 3", True),
        ("mine.py", "darken(features.values)", "features.values", True),
    ],
)
def test_editing_a_plugin_or_its_module_retrains(folder, file, old, new, reruns):
    path = folder / "my ideas" / file
    text = path.read_text()
    path.write_text(text.replace(old, new))
    try:
        jobs = planned(snakemake(folder, SETTINGS, "-n"))
    finally:
        path.write_text(text)
    assert (("train", "variant=placed, seed=1") in jobs) == reruns


def test_a_model_file_names_its_plugin_and_never_loads_it(folder):
    model = "work/scenes/models/placed.seed1.safetensors"
    photo = "work/scenes/scenes/images/test_00000.png"
    refused = attncap(folder / "my ideas", "caption", folder / model, folder / photo, check=False)
    assert "made with mine.py: give --plugin" in refused.stderr
    done = attncap(folder, "caption", model, photo, "--plugin", "my ideas/mine.py", "--json")
    stored = json.loads((folder / "results/scenes/captions/placed.seed1.json").read_text())
    assert json.loads(done.stdout)[0]["caption"] == stored[0]["caption"]


def test_score_files_need_neither_every_metric_nor_its_plugin(folder, tmp_path):
    scores = shutil.copytree(folder / "results/scenes/scores", tmp_path / "results/scenes/scores")
    older = json.loads((scores / "plain.seed1.json").read_text())
    del older["word_precision"], older["per_image"]["word_precision"]
    (scores / "plain.seed1.json").write_text(json.dumps(older))
    snakemake(tmp_path, {"tables_only": True})
    table = read_table(tmp_path / "results/scenes/tables/comparison.csv")
    assert table["plain"]["word_precision"] == ""
    assert table["placed"] == read_table(folder / "results/scenes/tables/comparison.csv")["placed"]


def test_an_installed_package_adds_its_entries(tmp_path):
    site = tmp_path / "site"
    (site / "ideas-1.dist-info").mkdir(parents=True)
    (site / "ideas-1.dist-info" / "METADATA").write_text("Name: ideas\nVersion: 1\n")
    (site / "ideas-1.dist-info" / "entry_points.txt").write_text("[attncap.plugins]\na = ideas\n")
    shutil.copy(EXAMPLE / "dot_product.py", site / "ideas.py")
    own = {"variants": {"dot": {"model": {"family": "dot_product"}}}, "run": ["dot"]}
    arguments = ["-n", "-s", ROOT / "Snakefile", "--configfile", write_settings(tmp_path, own)]
    command = [warm_python(), "-m", "snakemake", *arguments]
    done = run(command, tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert ("train", "variant=dot, seed=1") in planned(done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("temperature: float", "temprature: float", "temperature: unknown setting"),
        ('"dot_product"', '"updown"', "the model family 'updown' is already defined"),
        ("class DotProduct(Decoder):", "class DotProduct(Decoder)", "line 19"),
        ('    family: str = "dot_product"\n', "", "DotProductSettings needs a name"),
    ],
)
def test_a_faulty_plugin_is_named_before_any_job(tmp_path, old, new, message):
    copy = shutil.copytree(EXAMPLE, tmp_path / "example")
    (copy / "dot_product.py").write_text((copy / "dot_product.py").read_text().replace(old, new))
    done = attncap(tmp_path, "run", "example/experiment.yaml", check=False)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize(
    ("old", "new", "failed"),
    [
        ("", "", []),
        ('"padding" in memory', "False", ["padded regions change nothing"]),
        ("Output(logits, alpha)", "Output(logits, 2 * alpha)", ["attention sums to one"]),
        (
            "alpha), state",
            "alpha), self.start(memory, tokens.k)",
            ["a sequence equals", "it learns"],
        ),
        (
            "v = self.input(real_values(features))",
            "v = self.input(real_values(features)).cumsum(0)",
            ["a caption does not"],
        ),
    ],
)
def test_the_contract_finds_each_kind_of_fault(tmp_path, old, new, failed):
    copy = shutil.copytree(EXAMPLE, tmp_path / "example")
    (copy / "dot_product.py").write_text((copy / "dot_product.py").read_text().replace(old, new))
    done = attncap(copy, "check", "experiment.yaml", "dot_product", check=False)
    assert done.returncode == bool(failed)
    lines = [line for line in done.stdout.splitlines() if line.endswith("FAILED")]
    assert lines == [] if not failed else failed[0] in lines[0]
    assert len(lines) <= len(failed)
