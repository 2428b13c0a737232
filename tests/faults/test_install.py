"""`make install`, with stand-ins for conda and Python, and the check that a job has its GPU."""

import os
import shutil
import sys

import pytest
import torch
import toy
from running import run, write_settings
from shared_data import ROOT
from small_project import SCORES, Project, plain_job
from snakemake.cli import parse_args
from warm_python import warm_python

from attncap.metrics.java import find_java
from attncap.stages.__main__ import main

PYTHON = """#!/bin/sh
case "$*" in
    -c*) exit {is_old} ;;
    -V) echo Python 3.{minor} ;;
    *venv*) mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
    *install*) echo pip >> calls ;;
    *check) cat conflicts 2>&- ;;
esac
"""
CONDA = """#!/bin/sh
for last; do flavour=$(basename -- "$last" .yaml); done
echo "$flavour$CONDA_OVERRIDE_CUDA" >> calls
cp "$last" asked.yaml
mkdir -p .venv/bin .venv/conda-meta && cp tools/new .venv/bin/python
touch ".venv/conda-meta/pytorch-2.10.0-${flavour}_mkl.json"
[ ! -e unsolvable ]
"""


@pytest.fixture
def make(tmp_path):
    for name in ("scripts", "envs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "tools").mkdir()
    for name, text in {
        "old": PYTHON.format(is_old=1, minor=9),
        "new": PYTHON.format(is_old=0, minor=12),
        "conda": CONDA,
        "nvidia-smi": "#!/bin/sh\nexit 9",
        "uname": "#!/bin/sh\necho x86_64",
    }.items():
        (tmp_path / "tools" / name).write_text(text)
        (tmp_path / "tools" / name).chmod(0o755)

    def install(*arguments):
        (tmp_path / "calls").write_text("")
        path = {"PATH": f"{tmp_path / 'tools'}:{os.defpath}"}
        done = run([shutil.which("make"), "install", *arguments], tmp_path, False, env=path)
        return (tmp_path / "calls").read_text().split(), done.stdout + done.stderr

    return install


def test_an_old_python_is_named_and_its_environment_replaced(make, tmp_path):
    assert "needs Python 3.11 or later, and old is Python 3.9" in make("CONDA=", "PYTHON=old")[1]
    assert not (tmp_path / ".venv").exists()
    run(["tools/old", "-m", "venv"], tmp_path)
    assert make("CONDA=", "PYTHON=new")[0] == ["pip"]
    assert "3.12" in run([".venv/bin/python", "-V"], tmp_path).stdout
    assert make("CONDA=", "PYTHON=old")[0] == []


def test_a_login_node_gets_the_cuda_environment_when_asked_and_keeps_it(make, tmp_path):
    calls, said = make("CONDA=conda")
    assert calls == ["cpu", "pip"]
    assert "make install FLAVOUR=cuda" in said

    (tmp_path / "unsolvable").touch()
    assert make("CONDA=conda", "FLAVOUR=cuda")[0] == ["cuda12.9"]
    assert make("CONDA=conda", "FLAVOUR=cpu")[0] == []
    (tmp_path / "unsolvable").unlink()

    assert make("CONDA=conda", "FLAVOUR=cuda")[0] == ["cuda12.9", "pip"]
    assert make("CONDA=conda")[0] == []


@pytest.mark.parametrize(("machine", "has_detectron2"), [("x86_64", True), ("aarch64", False)])
def test_a_gpu_on_arm_gets_cuda_without_detectron2(machine, has_detectron2, make, tmp_path):
    (tmp_path / "tools" / "uname").write_text(f"#!/bin/sh\necho {machine}")
    (tmp_path / "tools" / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0: GH200")
    calls, said = make("CONDA=conda")
    asked = (tmp_path / "asked.yaml").read_text()
    assert calls == ["cuda", "pip"] and "pytorch-gpu" in asked
    assert ("detectron2" in asked, "no detectron2" in said) == (has_detectron2, not has_detectron2)


def test_only_conflicts_that_matter_are_shown(make, tmp_path):
    (tmp_path / "conflicts").write_text(
        "detectron2 0.6 has requirement black==21.4b2, but you have black 26.1.0.\n"
        "timm 1.0.15 requires torch, which is not installed.\n"
    )
    said = make("CONDA=", "PYTHON=new")[1]
    assert "timm" in said
    assert "black" not in said


def test_the_java_stub_of_macos_is_skipped(tmp_path, monkeypatch):
    stub = "echo 'The operation could not be completed. Unable to locate a Java Runtime.' >&2"
    for folder, script in {"stub": f"{stub}; exit 1", "env": "exit 0"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / folder / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "stub"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    assert find_java() is None
    monkeypatch.setattr("sys.executable", str(tmp_path / "env" / "python"))
    assert find_java() == str(tmp_path / "env" / "java")


@pytest.mark.workflow
def test_a_cluster_job_without_the_gpu_that_it_asked_for_fails_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project = Project(tmp_path, photos=10)
    project.change(compute={"device": "auto"})
    cluster = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", "sh", "-j1"]
    cluster += ["--seconds-between-status-checks", "1", "--retries", "2", "--latency-wait", "0"]
    assert project.run(*cluster, check=False) == (0, 0)
    logs = tmp_path / "work" / "custom" / "logs"
    assert "this job reserved a GPU, but" in (logs / "extract" / "colours.0.log").read_text()
    assert "with device cpu" in (logs / "prepare.log").read_text()
    assert "Trying to restart" not in project.output


@pytest.mark.workflow
def test_a_cluster_job_asks_for_its_threads_whatever_the_submitting_host_has(tmp_path):
    project = Project(tmp_path, photos=10)
    project.run(target="work/custom/features/colours/0.h5")
    project.change(compute={"threads": None})
    submit = "sh -c 'echo {rule} {threads} >> asked; false'"
    command = [warm_python(), "-m", "snakemake", "-s", ROOT / "Snakefile", SCORES, "-j1"]
    command += ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", submit]
    command += ["--seconds-between-status-checks", "1"]
    run([*command, "--configfile", write_settings(tmp_path, project.settings)], tmp_path, False)
    assert (tmp_path / "asked").read_text() == "train 8\n"


@pytest.mark.parametrize(("device", "cause"), [("auto", "reserved a GPU"), ("cpu", "none.json")])
def test_a_gpu_of_an_allocation_counts_too(device, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")  # the GPU's index
    monkeypatch.chdir(tmp_path)
    job = plain_job(
        tmp_path,
        settings={"recipe": toy.recipe("soft").model_dump(mode="json")},
        inputs={"dataset": "none.json", "features": []},
        outputs={"output": "model"},
        options={"compute": {"device": device}},
    )
    job.save()
    assert main(["train.train", str(job.path)]) == 1
    assert cause in capsys.readouterr().err


def test_on_windows_the_workflow_points_to_wsl(tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; from attncap.cli import main; main()"
    done = run([sys.executable, "-c", script, "run"], tmp_path, check=False)
    assert done.stderr == "Error: on Windows, run this command under WSL\n"


def test_the_scheduler_needs_no_solver_since_apple_silicon_has_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_args(["-s", str(ROOT / "Snakefile")])[1].scheduler == "greedy"
