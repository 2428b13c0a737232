"""Two ways in which Snakemake loses track of a cluster's jobs, and their repairs."""

import sys
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

_Query = Callable[[str, Any], Awaitable[tuple[dict[str, str] | None, float | None]]]


@cache
def mend_executors() -> None:
    _cancel_every_job(RemoteExecutor)
    slurm: Any = sys.modules.get("snakemake_executor_plugin_slurm")
    if hasattr(slurm, "query_job_status"):
        slurm.query_job_status = noticing_preemption(slurm.query_job_status)


def _cancel_every_job(executors: Any) -> None:
    """An executor would leave out the jobs that it is just then submitting or asking about."""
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


def noticing_preemption(query: _Query) -> _Query:
    """The SLURM plugin waits for a preempted job to be requeued, which many sites never do."""

    async def ask(command: str, logger: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(command, logger)
        if states and (preempted := {job for job in states if states[job] == "PREEMPTED"}):
            queued, _ = await query("squeue --me --noheader --format=%i|%T", logger)
            if queued is not None:
                states |= dict.fromkeys(preempted - queued.keys(), "CANCELLED")
        return states, seconds

    return ask
