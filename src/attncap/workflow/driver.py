"""What the Snakefile calls: its plan, and each job as a rule's input."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient, local
from snakemake.logging import logger

from attncap.config.files import as_typed, find_plugins
from attncap.errors import AttncapError, InputError
from attncap.workflow.job import Change, Job, changes
from attncap.workflow.patches import patch_snakemake
from attncap.workflow.plan import Plan
from attncap.workflow.status import is_running
from attncap.workflow.watcher import Planned, Watcher

Describe = Callable[[Any], Job]  # from a rule's wildcards

# By job file. A module is read again for each `use rule`, and must come to the same answers.
_planned: dict[Path, Planned] = {}


def make_plan(workflow: Any, config: dict[str, Any], checkpoints: Any) -> Plan:
    """Call this as the Snakefile is read."""
    prefixed = workflow.modifier.path_modifier.replace_prefix

    def cores() -> int | None:
        """Asked only as jobs are planned: the executor is chosen after the Snakefile is read."""
        on_cluster = workflow.non_local_exec or workflow.remote_exec
        return None if on_cluster else workflow.resource_settings.cores or 1

    def await_sweep(name: str) -> None:
        if workflow.is_main_process:  # a cluster job comes after it
            checkpoints.sweep.get(variant=name)

    try:
        values = as_typed(config, workflow.configfiles, workflow.config_settings.config_args)
        plan = Plan(
            find_plugins(values, workflow.configfiles),
            lambda path: Path(prefixed(str(path))),
            await_sweep,
            cores,
        )
    except AttncapError as error:
        raise WorkflowError(f"The config cannot be used:\n{error}") from None
    if workflow.is_main_process:
        patch_snakemake()
        watcher = Watcher(workflow, plan, _planned)
        if not any(getattr(other, "work", None) == watcher.work for other in logger.handlers):
            logger.addHandler(watcher)
    return plan


def job_file(workflow: Any, describe: Describe) -> Callable[[Any], Any]:
    """An input function. The file is newer than the job's outputs just when they are stale."""

    def file(wildcards: Any) -> Any:
        job = describe(wildcards)
        if not workflow.is_main_process:  # the submitting host has planned it
            if not job.path.exists():
                job.save()
        elif job.path not in _planned:
            _planned[job.path] = job, _write(workflow, job)
        workflow.iocache.exists_local[str(job.path)] = True  # its folder may be listed already
        # It has its prefix already, which `local` keeps Snakemake from adding again.
        path = local(str(job.path))
        return path if _planned.get(job.path, (job, []))[1] else ancient(path)

    return file


def settings_of(describe: Describe) -> Callable[[Any], dict[str, Any]]:
    """A `params` function, for `--list-changes params` and Snakemake's own report."""

    def settings(wildcards: Any) -> dict[str, Any]:
        job = describe(wildcards)
        return job.settings | {"code": job.code.digests}

    return settings


def _write(workflow: Any, job: Job) -> list[Change]:
    found = changes(job)
    options = job.options.model_copy(update={"recompute": _is_forced(workflow.dag, job)})
    is_only_looking = workflow.execution_settings is None or workflow.dryrun
    if is_only_looking and is_running(job.jobs_folder.parent):
        with suppress(InputError):  # the live run may be about to read this file
            options = Job.load(job.path).options
    now = time.time()
    for output in (p for p in job.writes if found and p.is_file() and p.stat().st_mtime > now):
        os.utime(output, (now - 2, now - 2))  # or a date in the future would keep it current
    job.model_copy(update={"options": options, "planned": now}).save()
    return found


def _is_forced(dag: Any, job: Job) -> bool:
    output = str(job.writes[0])
    return output in dag.forcefiles or any(rule.is_producer(output) for rule in dag.forcerules)
