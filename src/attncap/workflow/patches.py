"""Every place where Snakemake or its SLURM plugin is altered, since neither has an option for it.

A patch names the nearest upstream issue, if one was found.
 tests/workflow/test_patches.py fails when one can go.
"""

import errno
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import snakemake.api  # noqa: F401 (snakemake.dag cannot be the first of its modules to be imported)
from snakemake.dag import DAG
from snakemake.jobs import Job
from snakemake.persistence import ParamsChange
from snakemake.persistence.file import FilePersistence
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from attncap.workflow.locks import LAUNCHER, hold, remove_ownerless_locks

# Errors that may be a node's: a process of several that died, and a file server's hiccups.
_TRANSIENT = ("a training process failed", os.strerror(errno.EIO), os.strerror(errno.ESTALE))

_Query = Callable[[str, Any], Awaitable[tuple[dict[str, str] | None, float | None]]]


@cache
def patch_snakemake() -> None:
    _go_on_after_a_kill(FilePersistence, DAG)
    setattr(JobScheduler, "exit_gracefully", _stop)  # noqa: B010
    if launcher := os.environ.pop(LAUNCHER, None):
        threading.Thread(target=_end_with, args=[int(launcher)], daemon=True).start()
    setattr(Job, "restart_times", property(_retries))  # noqa: B010
    setattr(ParamsChange, "__iter__", _changed_outputs)  # noqa: B010
    _with_this_python(RemoteExecutor)
    _cancel_every_job(RemoteExecutor)
    slurm: Any = sys.modules.get("snakemake_executor_plugin_slurm")
    if hasattr(slurm, "query_job_status"):
        slurm.query_job_status = noticing_endings(slurm.query_job_status)


def _go_on_after_a_kill(persistence: Any, dags: Any) -> None:
    """A killed run would need --unlock and then --rerun-incomplete. Snakemake means it so."""
    check = dags.check_incomplete

    def force_and_check(dag: Any) -> Any:
        dag.workflow.dag_settings.force_incomplete = True
        return check(dag)

    dags.check_incomplete = force_and_check
    if not hasattr(persistence, "_write_locks"):  # private, so it may not last
        return
    write = persistence._write_locks

    def write_and_hold(instance: Any, kind: str, files: Iterable[str]) -> None:
        write(instance, kind, files)
        if kind in instance._lockfile:
            hold(instance._lockfile[kind])

    persistence._write_locks = write_and_hold
    remove_ownerless_locks()


def _stop(*_: object) -> None:
    """On SIGTERM Snakemake would wait for its jobs, for days if need be (snakemake#448)."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # a second must not cut the cancelling short
    threading.Thread(target=_end_local_jobs, daemon=True).start()
    raise KeyboardInterrupt  # upon which it cancels cluster jobs, and unlocks


def _end_with(launcher: int) -> None:
    while os.getppid() == launcher:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _end_local_jobs() -> None:
    while True:  # a job may be just starting
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "attncap.stages" in process.cmdline():
                    for member in [process, *process.children(recursive=True)]:
                        member.terminate()
        time.sleep(0.2)


def _retries(job: Any) -> int:
    """A job that named its own error would only meet it again (snakemake#2441)."""
    for log in job.log:
        with suppress(OSError):
            for line in Path(log).read_text("utf-8", "replace").splitlines():
                if line.startswith("Error: ") and not any(cause in line for cause in _TRANSIENT):
                    return 0
    return job.rule.restart_times


def _changed_outputs(change: Any) -> Iterator[str]:
    """`--list-changes params` would list the outputs of unchanged jobs too."""
    return iter(change.files if change else ())


def _with_this_python(executors: Any) -> None:
    """The generic profile's scripts need it, whether or not its environment was activated."""
    start = executors.__init__

    def start_with_path(*arguments: Any, **options: Any) -> None:
        os.environ["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), *os.get_exec_path()]
        )
        start(*arguments, **options)

    executors.__init__ = start_with_path


def _cancel_every_job(executors: Any) -> None:
    """An executor leaves out the jobs that it is submitting or asking about (snakemake#2113)."""
    report_submission, latest = executors.report_job_submission, dict[Any, Any]()

    def remember(executor: Any, submission: Any, *arguments: Any, **options: Any) -> None:
        latest[submission.job] = submission
        report_submission(executor, submission, *arguments, **options)

    def cancel_running(executor: Any) -> None:
        running = executor.workflow.scheduler.running
        if submissions := [latest.pop(job) for job in list(latest) if job in running]:
            executor.cancel_jobs(submissions)

    def cancel(executor: Any) -> None:
        cancel_running(executor)
        executor.shutdown()  # which waits for submissions that are under way
        cancel_running(executor)

    executors.report_job_submission, executors.cancel = remember, cancel


def noticing_endings(query: _Query) -> _Query:
    """The SLURM plugin would wait for ever on two kinds of job.

    It expects a preempted one to be requeued (its issue 109), which many sites never do. And it
    does not know the state `CANCELLED by 1000`.
    """

    async def ask(command: str, logger: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(command, logger)
        states = states and {job: state.partition(" ")[0] for job, state in states.items()}
        if states and (preempted := {job for job in states if states[job] == "PREEMPTED"}):
            queued, _ = await query("squeue --me --noheader --format=%i|%T", logger)
            if queued is not None:
                states |= dict.fromkeys(preempted - queued.keys(), "CANCELLED")
        return states, seconds

    return ask
