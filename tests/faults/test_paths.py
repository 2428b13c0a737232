"""Paths and notes that Snakemake or a shell would read as something else."""

import shutil

import pytest
from PIL import Image
from running import attncap, planned, run, write_settings
from shared_data import ROOT
from warm_python import warm_python

pytestmark = pytest.mark.workflow


def test_braces_and_a_tilde_in_any_path_or_note(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (photos := tmp_path / "photos {final}").mkdir()
    for number in range(10):
        Image.new("L", (8, 8), number).save(photos / f"{number}.png")
    (tmp_path / "<my> {2}.csv").write_text("".join(f"{n}.png,a black wall\n" for n in range(10)))
    for name in ("{a}.tsv", "b.tsv"):
        (tmp_path / name).touch()
    settings = {
        "dataset": {"images": "photos {final}", "captions": "<my> {2}.csv"},
        "features": {"regions": {"source": "imported", "files": ["{a}.tsv", "~/b.tsv"]}},
        "work_dir": "work {seed}",
        "results_dir": "~/results {new}",
        "report": {"notes": ["Trained with {variant} and \\textbf{care} }{"]},
        "run": ["updown_sentinel"],
    }
    command = ["run", write_settings(tmp_path, settings)]
    attncap(tmp_path, *command, "-n")
    (tables,) = tmp_path.glob("work {seed}/custom/jobs/tables.*.job.json")
    assert "Trained with {variant} and" in tables.read_text()
    assert not (tmp_path / "~").exists()
    attncap(tmp_path, *command, "--until", "prepare")
    assert "a black wall" in (tmp_path / "work {seed}" / "custom" / "dataset.json").read_text()


def test_a_deployment_from_the_catalogue_plans_what_a_checkout_does(tmp_path):
    """As snakedeploy lays it out: a copy of config/, and the workflow as a module."""
    shutil.copytree(ROOT / "config", tmp_path / "config")
    (tmp_path / "Snakefile").write_text(
        'configfile: "config/config.yaml"\n'
        'rule mine:\n  output: "{a}.txt"\n  params: b="my {a}"\n  shell: "echo {params.b}"\n'
        f'module attncap:\n  snakefile: "{ROOT / "workflow" / "Snakefile"}"\n  config: config\n'
        "use rule * from attncap\n"
    )
    command = [warm_python(), "-m", "snakemake", "-n"]
    plan = run([*command, "-p", "all", "note.txt"], tmp_path).stdout
    assert "echo my note\n" in plan
    deployed = [job for job in planned(plan) if job[0] != "mine"]
    assert ("train", "variant=soft, seed=1") in deployed
    assert sorted(deployed) == sorted(
        planned(run([*command, "-s", ROOT / "Snakefile"], tmp_path).stdout)
    )
