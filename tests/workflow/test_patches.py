"""Each test shows a fault of unpatched Snakemake. When one fails, delete its patch."""

import asyncio
import inspect
import logging
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import snakemake_executor_plugin_slurm as slurm
from running import run
from snakemake.persistence import ParamsChange
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from warm_python import warm_python

pytestmark = pytest.mark.workflow
WAITING = "echo $$ >> started; touch {output}; while [ ! -e go ]; do sleep 0.05; done"


def snakefile(folder, command):
    (folder / "Snakefile").write_text(f"rule a:\n output: 'a'\n log: 'log'\n shell: {command!r}\n")
    return ["-m", "snakemake", "-c1", "--scheduler", "greedy"]


def test_sigterm_waits_for_jobs_and_a_kill_needs_two_flags(tmp_path):
    arguments = snakefile(tmp_path, WAITING)
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        while not (tmp_path / "a").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert any("Will exit after finishing" in line for line in process.stderr)
        process.kill()
        (tmp_path / "go").touch()
    again = [warm_python(), *arguments]
    assert "--rerun-incomplete" in run(again, tmp_path, check=False).stderr
    assert "--unlock" in run([*again, "--rerun-incomplete"], tmp_path, check=False).stderr


def test_a_job_that_names_its_error_is_tried_again(tmp_path):
    arguments = snakefile(tmp_path, "echo >> tries; echo 'Error: no' > {log}; false")
    run([warm_python(), *arguments, "--retries", "1"], tmp_path, check=False)
    assert len((tmp_path / "tries").read_text()) == 2


def test_no_change_of_params_lists_a_file():
    assert list(ParamsChange(files={"unchanged"})) == ["unchanged"]


def test_cancelling_sees_only_the_jobs_that_are_not_being_asked_about():
    assert "self.active_jobs.clear()" in inspect.getsource(RemoteExecutor)
    cancelled = []
    executor = SimpleNamespace(
        lock=open(os.devnull),  # noqa: SIM115, PTH123 (any context manager)
        active_jobs=[],
        cancel_jobs=cancelled.extend,
        shutdown=lambda: None,
        workflow=SimpleNamespace(scheduler=SimpleNamespace(running={"a job"})),
    )
    RemoteExecutor.cancel(executor)
    assert not cancelled


def test_the_slurm_plugin_takes_neither_ending_for_a_failure():
    query = slurm.query_job_status(r"printf '1|CANCELLED by 1000\n'", logging.getLogger())
    assert asyncio.run(query)[0] == {"1": "CANCELLED by 1000"}
    source = inspect.getsource(slurm.Executor.check_active_jobs)
    assert "status in fail_stati" in source
    assert "PREEMPTED" not in source.partition("fail_stati = (")[2].partition(")")[0]
