"""How a run meets SIGTERM, a kill and a job's own error.

Snakemake has no option for most of this, so small functions of it are replaced.
"""

import errno
import os
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from snakemake.dag import DAG
from snakemake.jobs import Job
from snakemake.persistence.file import FilePersistence
from snakemake.scheduling.job_scheduler import JobScheduler

from attncap.scheduling.clusters import mend_executors
from attncap.scheduling.locks import LAUNCHER, hold, remove_ownerless_locks

# Errors that may be a node's: a process of several that died, and a file server's hiccups.
_PASSING = ("a training process failed", os.strerror(errno.EIO), os.strerror(errno.ESTALE))


def end_cleanly(workflow: Any) -> None:
    """Call this as the Snakefile is read."""
    if not workflow.is_main_process:
        return
    _lock_while_alive(FilePersistence)
    _rerun_incomplete(DAG)
    if launcher := os.environ.pop(LAUNCHER, None):
        threading.Thread(target=_end_with, args=[int(launcher)], daemon=True).start()
    setattr(JobScheduler, "exit_gracefully", _stop)  # noqa: B010
    setattr(Job, "restart_times", property(_retries))  # noqa: B010
    mend_executors()


@cache
def _lock_while_alive(persistence: Any) -> None:
    if not hasattr(persistence, "_write_locks"):  # private, so it may not last
        return
    write = persistence._write_locks

    def write_and_hold(own: Any, kind: str, files: Iterable[str]) -> None:
        write(own, kind, files)
        if kind in own._lockfile:
            hold(own._lockfile[kind])

    persistence._write_locks = write_and_hold
    remove_ownerless_locks()


@cache
def _rerun_incomplete(dags: Any) -> None:
    """As --rerun-incomplete does. Its setting does not exist yet when the Snakefile is read."""
    check = dags.check_incomplete

    def force_and_check(dag: Any) -> Any:
        dag.workflow.dag_settings.force_incomplete = True
        return check(dag)

    dags.check_incomplete = force_and_check


def _end_with(launcher: int) -> None:
    while os.getppid() == launcher:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _stop(*_: object) -> None:
    """Snakemake would answer SIGTERM by waiting for its jobs, for days if need be."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # a second must not cut the cancelling short
    threading.Thread(target=_end_local_jobs, daemon=True).start()
    raise KeyboardInterrupt  # upon which it cancels cluster jobs, and unlocks


def _end_local_jobs() -> None:
    while True:  # a job may be just starting
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "attncap.stages" in process.cmdline():
                    for own in [process, *process.children(recursive=True)]:
                        own.terminate()
        time.sleep(0.2)


def _retries(job: Any) -> int:
    """Attempts are for jobs that were killed. One that named its own error would meet it again."""
    for log in job.log:
        with suppress(OSError):
            for line in Path(log).read_text("utf-8", "replace").splitlines():
                if line.startswith("Error: ") and not any(cause in line for cause in _PASSING):
                    return 0
    return job.rule.restart_times
