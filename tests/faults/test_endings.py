"""Signals, kills, errors and preemption, in the real workflow."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import toy
from running import attncap, run
from shared_data import ROOT
from small_project import plain_job
from snakemake_executor_plugin_slurm import query_job_status
from warm_python import warm_python

from attncap.workflow.locks import remove_ownerless_locks, sole_job
from attncap.workflow.patches import noticing_endings

PREAMBLE = "from attncap.workflow.patches import patch_snakemake\npatch_snakemake()\n"
# The job that starts soonest, made to last for hours or an instant.
ENDLESS = ["--config", "dataset={scenes: {train: 200000}}", "--", "work/scenes/scenes"]
BRIEF = ["--config", "dataset={scenes: {train: 1, val: 1, test: 1}}", "--", "work/scenes/scenes"]


@pytest.fixture
def running(tmp_path):
    """`attncap run` in the middle of a job, and every process under it."""
    command = [sys.executable, "-m", "attncap", "run", *ENDLESS]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not any(tmp_path.glob("work/scenes/scenes/images/*.png")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        yield process, family
        for member in alive(family):
            member.kill()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def await_end(processes):
    deadline = time.monotonic() + 60
    while alive(processes):
        assert time.monotonic() < deadline, alive(processes)
        time.sleep(0.05)


@pytest.mark.workflow
def test_a_workflow_does_not_outlive_its_command(running):
    process, family = running
    process.kill()
    await_end(family)


@pytest.mark.workflow
def test_sigterm_stops_the_jobs_and_unlocks(running, tmp_path):
    process, family = running
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM
    assert not alive(family)
    assert "Stopped by SIGTERM" in process.stderr.read()
    assert not list(tmp_path.glob(".snakemake/locks/*"))


@pytest.mark.workflow
def test_a_lock_holds_while_its_owner_lives_and_no_longer(running, tmp_path):
    process, family = running
    assert "cannot be locked" in attncap(tmp_path, "run", *BRIEF, check=False).stderr
    assert "rule scenes" in (tmp_path / "work/scenes/logs/snakemake.log").read_text()
    for member in [process, *family]:
        member.kill()
    await_end(family)
    assert list(tmp_path.glob(".snakemake/locks/*"))
    attncap(tmp_path, "run", *BRIEF)
    assert (tmp_path / "work/scenes/scenes/dataset_scenes.json").exists()


def test_a_job_waits_for_one_that_outlived_its_run(tmp_path):
    settings, output = {"settings": {"train": 1, "val": 1, "test": 1}}, tmp_path / "scenes"
    (job := plain_job(tmp_path, settings=settings, outputs={"output": output})).save()
    command = [warm_python(), "-m", "attncap.stages", job.stage, job.path]
    with sole_job(job.lock_path):
        second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "waiting for an earlier run's job" in second.stderr.readline()
        assert not output.exists()
    assert "with device cpu" in second.communicate(timeout=300)[1]
    assert (output / "dataset_scenes.json").exists()


@pytest.mark.workflow
def test_a_killed_job_is_tried_again_and_one_that_names_its_error_is_not(tmp_path):
    (tmp_path / "Snakefile").write_text(
        PREAMBLE + "rule train:\n"
        "  output: '{fate}.model'\n"
        "  log: '{fate}.log'\n"
        "  shell: 'echo >> {wildcards.fate}.tries; sh {wildcards.fate}.sh 2> {log}'\n"
    )
    data = toy.write_data(tmp_path)
    recipe = toy.recipe("soft", {"learning_rate": 1e30, "batch_images": 2}).model_dump_json()
    (tmp_path / "killed.sh").write_text("kill -9 $$")
    (tmp_path / "diverged.sh").write_text(
        f"'{warm_python()}' -m attncap.stages train.train --recipe '{recipe}' --device cpu "
        f"--dataset dataset.json --features '{data['features'][0]}' --output diverged.model"
    )
    command = [warm_python(), "-m", "snakemake", "killed.model", "diverged.model", "-k", "-c1"]
    command += ["--preemptible-rules", "train", "--preemptible-retries", "3"]
    run([*command, "--scheduler", "greedy"], tmp_path, check=False)
    log = (tmp_path / "diverged.log").read_text()
    assert "Lower training.learning_rate" in log
    assert "computing on cpu" in log
    tries = [len((tmp_path / f"{fate}.tries").read_text()) for fate in ("killed", "diverged")]
    assert tries == [4, 1]


def test_a_dead_owners_lock_goes_while_another_run_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (locks := tmp_path / ".snakemake" / "locks").mkdir(parents=True)
    for name in ("0.output.lock", "1.output.lock"):
        (locks / name).touch()
    holder = "import sys; from attncap.workflow.locks import hold; hold(sys.argv[1]); input('?')"
    command = [sys.executable, "-c", holder, locks / "1.output.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as live:
        assert live.stdout.read(1) == b"?"
        remove_ownerless_locks()
        live.communicate(b"\n")
    assert [lock.name for lock in locks.iterdir()] == ["1.output.lock"]


@pytest.mark.parametrize(
    ("squeue", "expected"),
    [("echo '3|PENDING'", "CANCELLED"), ("exit 1", "PREEMPTED")],
    ids=["an answer", "an outage"],
)
def test_a_preempted_job_has_ended_unless_it_was_requeued(squeue, expected, tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    sacct = r"printf '1|RUNNING\n2|PREEMPTED\n3|PREEMPTED\n4|CANCELLED by 1000\n'"
    states, _ = asyncio.run(noticing_endings(query_job_status)(sacct, logging.getLogger()))
    assert states == {"1": "RUNNING", "2": expected, "3": "PREEMPTED", "4": "CANCELLED"}


@pytest.mark.workflow
def test_sigterm_cancels_a_job_even_while_its_state_is_being_asked(tmp_path):
    (tmp_path / "Snakefile").write_text(
        PREAMBLE + "rule train:\n  output: 'model'\n  resources: runtime=5\n  shell: 'true'\n"
    )
    for name, script in {
        "qsub": "echo 41",
        "qstat": "touch asked; for _ in $(seq 600); do [ -e cancelled ] || sleep 0.1; done",
        "qdel": 'echo "$@" >> cancelled',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [sys.executable, "-m", "snakemake", "--default-resources", "scheduler=pbs"]
    command += ["--workflow-profile", ROOT / "workflow" / "profiles" / "generic"]
    command += ["--seconds-between-status-checks", "1", "--scheduler", "greedy"]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as process:
        while not (tmp_path / "asked").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
    assert (tmp_path / "cancelled").read_text() == "41\n"
