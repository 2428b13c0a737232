"""examples/paper, from one command to compiled tables: a sweep, an outside row and a metric."""

import json
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from running import attncap, planned, read_table
from shared_data import ROOT

from attncap import score
from attncap.cli import main
from attncap.data.dataset import Dataset, load_captions
from attncap.models.file import ModelFile, read_record

pytestmark = pytest.mark.workflow

EXAMPLE = ROOT / "examples" / "paper" / "experiment.yaml"
HAS_LATEX = shutil.which("pdflatex") and shutil.which("pdftotext")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("paper")
    attncap(path, "run", EXAMPLE, "all", *["pdf"] * bool(HAS_LATEX), "--cores", "2")
    return path


@pytest.fixture
def work(folder):
    return folder / "work" / "paper"


@pytest.fixture
def results(folder):
    return folder / "results" / "paper"


@pytest.fixture
def sweep(results):
    return json.loads((results / "sweeps" / "tuned.json").read_text())


def references(work, split):
    return {e.id: e.references for e in Dataset.load(work / "dataset.json").split(split)}


@pytest.mark.skipif(not HAS_LATEX, reason="needs pdflatex and pdftotext")
def test_it_ends_in_a_compiled_table(results):
    text = subprocess.check_output(["pdftotext", "-layout", results / "tables.pdf", "-"], text=True)
    assert "Scores on scenes — paper, test split" in text and "??" not in text
    assert re.search(r"Variant +Seeds +B-4 +CIDEr +Novel +Length", text)
    table = read_table(results / "tables" / "comparison.csv")
    for variant, name in ("retrieval", "Nearest neighbour +1"), ("tuned", "Spatial +2"):
        assert re.search(rf"{name} .* {100 * float(table[variant]['CIDEr']):.1f}", text)
    assert "The sweep of Spatial — paper, validation split" in text


def test_no_losing_point_is_ever_decoded_on_the_test_split(folder, work, sweep):
    commands = re.findall(
        r"(?m)^(?:local)?rule (decode\w*):", (work / "logs/snakemake.log").read_text()
    )
    assert sorted(commands) == ["decode"] * 4 + ["decode_point"] * 4
    tested, seen = set(references(work, "test")), set()
    for path in folder.rglob("*.seed*.json"):
        if path.parent.name == "captions" or path.name.endswith(".captions.json"):
            variant, images = path.name.partition(".")[0], set(dict(load_captions(path)))
            assert images == (set(references(work, "val")) if "point" in variant else tested)
            seen.add(variant)
    assert seen == {"retrieval", "greedy", "tuned", *(own["name"] for own in sweep["points"])}
    # Nor can one be asked for.
    target = "results/paper/captions/tuned-point1.seed1.json"
    refused = attncap(folder, "run", EXAMPLE, target, "-n", check=False)
    assert refused.returncode and "No rule to produce" in refused.stdout + refused.stderr


def test_the_best_point_on_validation_goes_on_with_all_seeds(work, sweep):
    def cider(point):
        captions = work / "sweeps" / f"{point['name']}.seed1.captions.json"
        return score(references(work, "val"), captions, fast=True)["CIDEr"]

    best = max(sweep["points"], key=cider)
    assert sweep["winner"] == best["name"] != sweep["points"][0]["name"]
    for variant, beam in ("tuned", best["settings"]["decoding.beam"]), ("greedy", 1):
        for seed in 1, 2:
            header = ModelFile.load(work / "models" / f"{variant}.seed{seed}.safetensors").header
            rate = header.training["recipe"]["training"]["learning_rate"]
            assert (rate, header.decoding.beam) == (
                best["settings"]["training.learning_rate"],
                beam,
            )


def test_each_rate_is_trained_once_and_the_winners_again_for_its_second_seed(work):
    logs = [path.read_text() for path in (work / "logs" / "train").iterdir()]
    assert sum("epoch 1/" in log for log in logs) == 3


def test_the_outside_row_is_scored_alike_and_credited_with_nothing(work, results):
    stored = json.loads((results / "scores" / "retrieval.seed1.json").read_text())
    truth, said = (
        references(work, "test"),
        json.loads(EXAMPLE.with_name("retrieval.json").read_text()),
    )
    alone = score(truth, {image: said[image] for image in truth}, fast=True)
    assert stored["CIDEr"] == pytest.approx(alone["CIDEr"]) and stored["novel"] == 0
    assert stored["training"] == {} and stored["signature"].endswith("split:test|system:outside")
    notes = (results / "tables" / "comparison.md").read_text()
    assert "For Nearest neighbour: system:outside." in notes
    assert "beam" not in re.search("Signature: .*", notes)[0]
    assert "Spatial is the best of 4 by validation CIDEr" in notes
    assert "| Spatial | Nearest neighbour |" in (results / "tables" / "pairs.md").read_text()


def test_status_reports_the_finished_runs(work):
    (found,) = json.loads(CliRunner().invoke(main, ["status", str(work.parent), "--json"]).stdout)
    runs = {run["name"]: run for run in found["runs"]}
    assert found["state"] == "finished" and {run["state"] for run in runs.values()} == {"done"}
    assert {"retrieval.seed1", "greedy.seed2", "tuned-point4.seed1"} < runs.keys()
    for path in (work / "training").glob("*.safetensors"):
        scores = [epoch["validation"]["CIDEr"] for epoch in read_record(path)["epochs"]]
        assert (runs[path.stem]["best"], runs[path.stem]["epoch"]) == (max(scores), len(scores))


def test_a_further_seed_repeats_no_sweep_and_its_time_is_estimated(folder):
    plan = attncap(folder, "run", EXAMPLE, "-n", "--config", "seeds=[1,2,3]").stdout
    jobs = [job for job in planned(plan) if job[1]]
    assert len(jobs) == 7 and all(wildcards.endswith("seed=3") for _, wildcards in jobs)
    assert re.search(r"Estimated .* for training \(1\), .* decoding \(2\), .* scoring \(2\)", plan)
