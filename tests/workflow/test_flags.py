"""Snakemake's own flags and directives mean what its manual says."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest
from running import attncap, planned, run, snakemake, write_settings
from shared_data import ROOT
from small_project import SCORES
from warm_python import warm_python

from attncap.workflow.job import Job

pytestmark = pytest.mark.workflow
TRAINED = "work/custom/training/soft.seed1.safetensors"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def edit_plugin(project):
    edit(project.folder / "colours.py", "/ 255", "/ 255.0")


def make_every_job_run(project):
    project.row("test")[1] += " here"
    project.write_captions()


@pytest.fixture
def upgraded(tmp_path):
    """The environment of an attncap whose extraction and training have other code."""
    for name in ("envs", "src", "workflow"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "config.yaml", tmp_path)
    for name in ("features/extractor.py", "training/loop.py"):
        with (tmp_path / "src" / "attncap" / name).open("a") as file:
            file.write("RELEASE = 2\n")
    return os.environ | {"PYTHONPATH": str(tmp_path / "src")}


def test_touch_declares_an_edit_harmless_and_the_store_agrees(project):
    edit_plugin(project)
    assert project.run("--touch") == (0, 0)
    project.run("-n")
    assert "Nothing to be done" in project.output
    make_every_job_run(project)
    assert project.run() == (0, 0)
    assert "was trained before" in project.output
    edit(project.folder / "colours.py", "/ 255.0", "/ 256")
    assert project.run() == (200, 2)


def test_touch_excuses_only_the_results_that_it_was_given(project, upgraded):
    project.change(seeds=[1, 2])
    second = TRAINED.replace("seed1", "seed2")
    project.run(target=second)
    project.run("--touch", env=upgraded)
    for model in (TRAINED, second):
        (project.folder / model).unlink()
    assert project.run(target=TRAINED, env=upgraded) == (0, 0)
    assert project.run(target=second, env=upgraded) == (0, 2)


def test_forcerun_computes_again_and_then_all_is_current(project):
    before = project.results()
    assert project.run("--forcerun", "train") == (0, 2)
    assert "epoch 2/2" in (project.folder / "work/custom/logs/train/soft.seed1.log").read_text()
    assert project.run("--forcerun", "work/custom/features/colours/0.h5") == (200, 0)
    assert project.results() == before
    make_every_job_run(project)
    assert project.run() == (0, 0)


def test_a_dry_run_names_what_changed_and_changes_nothing(project):
    settings, photo = project.settings, project.folder / "photos" / "7.bmp"
    original = photo.read_bytes()
    project.paint(photo.name, "red")
    project.change(variants={"soft": {"training": {"learning_rate": 0.02}}})
    edit_plugin(project)
    project.run("-n")
    summary = project.output.partition("What has changed")[2]
    assert f"{photo}: prepare (1)" in summary
    assert re.search(r"training.learning_rate \([\d.]+ to 0.02\): train \(1\)", summary)
    assert "a plugin's code (colours.py): fetch_networks (1), extract (1)" in summary
    assert "--keep-models" not in project.output

    project.settings = settings
    photo.write_bytes(original)
    edit(project.folder / "colours.py", "/ 255.0", "/ 255")
    project.run()
    assert "Nothing to be done" in project.output


def test_list_changes_lists_just_the_changed(project):
    def listed(kind):
        project.run("--list-changes", kind)
        return re.findall(r"(?m)^(?:work|results)/\S+$", project.output)

    assert [listed(kind) for kind in ("params", "input", "code")] == [[], [], []]
    project.change(variants={"soft": {"training": {"learning_rate": 0.02}}})
    assert listed("params") == [TRAINED]


def test_an_upgrade_says_what_it_will_redo_and_keep_models_spares_it(project, upgraded):
    before = project.results()
    project.run("-n", env=upgraded)
    assert re.search(
        r"alone redoes feature sets \(1\) and trainings \(1\). They took", project.output
    )
    assert project.run("--config", "keep_models=true", env=upgraded) == (0, 0)
    assert "alone redoes" not in project.output and project.results() == before
    make_every_job_run(project)
    assert project.run(env=upgraded) == (0, 0)


def test_an_upgrade_alone_redoes_both_after_a_warning(project, upgraded):
    assert project.run(env=upgraded) == (200, 2)
    assert project.output.index("alone redoes") < project.output.index("rule extract")


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        (edit_plugin, (200, 2)),
        (lambda project: project.write_weights(), (200, 2)),
        (lambda project: project.paint(project.row("train")[0], "red"), (1, 2)),
        (lambda project: project.change(variants={"soft": {"model": {"dropout": 0.4}}}), (0, 2)),
    ],
    ids=["a plugin", "weights", "a photo", "a setting"],
)
def test_keep_models_excuses_nothing_else(project, upgraded, change, redone):
    change(project)
    assert project.run("--config", "keep_models=true", target=TRAINED, env=upgraded) == redone


def test_files_dated_in_the_future_neither_fail_a_job_nor_hide_a_change(project):
    make_every_job_run(project)
    for name in ("captions.csv", "work/custom/dataset.json"):
        os.utime(project.folder / name, (0, time.time() + 86400))
    shutil.rmtree(project.folder / ".snakemake")
    project.run(target="work/custom/dataset.json")
    assert " here" in (project.folder / "work/custom/dataset.json").read_text()


@pytest.mark.parametrize("prefix", ["", "captioning/"])
def test_as_a_module_a_short_config_gets_the_built_in_variants(project, prefix):
    block = re.search(
        r"(?s)```python\n(from attncap.*?)```", (ROOT / "docs/cluster.md").read_text()
    )[1]
    block = block.replace('"captioning"', repr(prefix))
    (project.folder / "Snakefile").write_text(f'configfile: "settings.json"\n{block}')
    write_settings(project.folder, {"attncap": project.settings})
    command = [warm_python(), "-m", "snakemake", "-c1", f"{prefix}{SCORES}"]
    output = run(command, project.folder).stderr
    if not prefix:
        assert "Nothing to be done" in output
        return
    assert output.count("validation BLEU-4") == 2
    captions = "results/custom/captions/soft.seed1.json"
    assert (project.folder / prefix / captions).read_text() == project.results()[2]
    assert "Nothing to be done" in run(command, project.folder).stderr
    assert "custom: finished" in attncap(project.folder, "status", f"{prefix}work").stdout


def test_snakemakes_report_has_the_tables_and_plots_and_long_jobs_have_benchmarks(project):
    project.run(target="all")
    project.run("--report", "report.html", target="all")
    page = (project.folder / "report.html").read_text()
    assert all(name in page for name in ("comparison.csv", "scores.png", "soft.png"))
    benchmarks = project.folder / "work" / "custom" / "benchmarks"
    assert {path.stem for path in benchmarks.iterdir()} == {
        *("prepare", "extract", "train", "decode", "score")
    }


def test_each_rule_declares_what_its_job_reads_and_writes(tmp_path):
    for name in ("theirs.json", "glove.txt"):
        (tmp_path / name).touch()
    variants = {
        "theirs": {"predictions": "theirs.json"},
        "updown": {"word_vectors": {"source": "glove.txt"}},
        "soft": {"sweep": {"decoding": {"beam": [1, 2]}}},
        "captioner": {"pretrained": "someone/captioner"},
    }
    run_all = ["theirs", "updown_scst", "updown_saliency", "updown_sentinel"]
    plans = [
        ({"variants": variants, "run": run_all, "metrics": ["clipscore"]}, ["all", "pdf"]),
        ({"variants": variants}, ["results/scenes/sweeps/soft.json"]),
        ({"from": "ready", "dataset": {"name": "flickr8k"}}, ["captions"]),
        ({"variants": variants, "run": ["updown", "captioner"], "test_on": {"flickr8k": {}}}, []),
    ]
    text = "".join(path.read_text() for path in (ROOT / "workflow" / "rules").iterdir())
    derived_from = {
        new: old for old, new in re.findall(r"(?m)^use rule (\w+) as (\w+_test_set)", text)
    }
    seen = set()
    for settings, targets in plans:
        output = snakemake(tmp_path, settings, "-n", "-p", *targets)
        assert planned(output)
        for rule, body in re.findall(
            r"(?ms)^(?:local)?(?:rule|checkpoint) (\w+):\n(.*?)^(?:\[|Job stats)", output
        ):
            if rule in ("all", "captions"):
                continue
            (file, *read), written = (
                list(map(Path, re.search(rf"{key}: (.*)", body)[1].split(", ")))
                for key in ("input", "output")
            )
            job = Job.load(tmp_path / file)
            assert (job.rule, job.writes) == (derived_from.get(rule, rule), written)
            assert f"attncap.stages {job.stage} {file} " in body
            made = {path for path in job.reads if path.parts[0] in ("work", "results")}
            assert set(read) <= set(job.reads) or rule == "measure_claims"
            assert all(any(path.is_relative_to(r) for r in read) for path in made), rule
            seen.add(rule)
    assert seen == set(re.findall(r"(?m)^(?:rule|checkpoint|use rule \w+ as) (\w+)", text))
