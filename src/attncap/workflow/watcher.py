"""What goes on beside the jobs: a plan's summary, `--touch`, and what `attncap status` reads."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.exceptions import IncompleteCheckpointException
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from attncap.cache.store import Seal
from attncap.config.training import Recipe
from attncap.util.heartbeat import Heartbeat
from attncap.util.text import duration, some
from attncap.workflow.forecast import Forecast
from attncap.workflow.job import Change, Job, Record, remove_other_descriptions, touch
from attncap.workflow.plan import Plan
from attncap.workflow.status import WORKFLOW_FILE

Planned = tuple[Job, list[Change]]
STORED_RULES = ("extract", "pool", "train")
MOST_CHANGES_SHOWN = 12


class Watcher(logging.Handler):
    """Follows Snakemake's events, as a logger plugin does. `onstart` would miss modules and -n."""

    def __init__(self, workflow: Any, plan: Plan, planned: Mapping[Path, Planned]) -> None:
        super().__init__()
        self.workflow, self.plan, self.planned = workflow, plan, planned
        self.work = plan.on_disk(plan.paths.work).absolute()
        self.forecast = Forecast(self.work)
        self.has_started, self.last_words = False, ""
        self.heartbeat: Heartbeat | None = None

    def emit(self, record: logging.LogRecord) -> None:
        event = getattr(record, "event", None)
        if event == LogEvent.RUN_INFO and not self.has_started:
            self.has_started = True
            self._start()
        elif event == LogEvent.JOB_FINISHED and not self.workflow.dryrun:
            dag = self.workflow.dag
            ended = (j for j in dag.jobs if dag.jobid(j) == getattr(record, "job_id"))  # noqa: B009
            for job, _ in filter(None, map(self._ours, ended)):
                if self.workflow.touch:
                    touch(job)
                remove_other_descriptions(job)

    def close(self) -> None:
        if self.heartbeat:
            unfinished = "failed" if self.workflow.scheduler.failed else "stopped"
            self.heartbeat.stop(unfinished if any(self.workflow.dag.needrun_jobs()) else "finished")
        if self.last_words:
            print(self.last_words)
        self.heartbeat, self.last_words = None, ""
        super().close()

    def _start(self) -> None:
        if self.plan.config.tables_only:
            return
        jobs = list(self.workflow.dag.needrun_jobs(exclude_finished=False))
        warning = "" if self.workflow.touch else self._cost_of_new_code(jobs)
        if self.workflow.dryrun:
            parts = self._what_changed(jobs), self._estimate(jobs), warning
            self.last_words = "\n".join(filter(None, parts))
            return
        if warning:
            logger.warning(warning)
        self._keep_earlier_results(jobs)
        self.heartbeat = Heartbeat(self.work / WORKFLOW_FILE, self._describe_jobs)

    def _ours(self, job: Any) -> Planned | None:
        """None for another workflow's job, and for one that waits for a sweep's winner."""
        planned = self.planned.get(Path(job.input.get("job") or ""))
        return planned if planned and planned[0].stem.absolute().is_relative_to(self.work) else None

    def _keep_earlier_results(self, jobs: list[Any]) -> None:
        from attncap.cache import format1

        format1.migrate(store := self.plan.on_disk(self.plan.paths.store))
        for job, _ in filter(None, map(self._ours, jobs)):
            if job.rule == "train" and job.writes[0].exists() and not job.record_path.exists():
                format1.set_aside(store, job.writes[0])

    def _what_changed(self, jobs: list[Any]) -> str:
        rules = defaultdict[str, Counter[str]](Counter)
        for job, found in filter(None, map(self._ours, jobs)):
            if any(map(Path.exists, job.writes)):
                files = [change.text for change in found if change.kind == "file"]
                texts = [change.text for change in found if change.kind != "file"]
                for text in filter(None, [*texts, some(files, 3)]):
                    rules[text][job.rule] += 1
        lines = [
            f"  {text}: {', '.join(f'{rule} ({count})' for rule, count in counts.items())}"
            for text, counts in rules.items()
        ]
        if len(lines) > MOST_CHANGES_SHOWN:
            lines[MOST_CHANGES_SHOWN:] = [f"  and {len(lines) - MOST_CHANGES_SHOWN} more"]
        return (
            "\n".join(["What has changed, and the jobs that it reaches:", *lines]) if lines else ""
        )

    def _cost_of_new_code(self, jobs: list[Any]) -> str:
        """Of the extractions and trainings that nothing but attncap's own code makes stale."""
        if self.plan.config.keep_models:
            return ""

        @cache
        def causes(snakemake_job: Any) -> frozenset[str]:
            job, found = self._ours(snakemake_job) or (None, [])
            kinds = {change.kind for change in found}
            if job and "unrecorded" in kinds and any(map(Path.exists, job.writes)):
                kinds = {"attncap"}  # an earlier release made it
            if job and job.rule not in STORED_RULES:  # it will mostly write what it wrote before
                kinds -= {"attncap"}
            upstream = frozenset().union(
                *map(causes, self.workflow.dag.dependencies[snakemake_job])
            )
            # A step that never ran, such as one that this release adds, changes no older result.
            return upstream - {"unrecorded"} | kinds

        ours = (self._ours(job) for job in jobs if causes(job) == {"attncap"})
        redone = [job for job, _ in filter(None, ours) if job.rule in STORED_RULES]
        if not redone:
            return ""
        records = filter(None, (Record.load(job.record_path) for job in redone))
        seals = map(Seal.of, {Path(file) for record in records for file in record.stored})
        seconds = sum(seal.seconds for seal in seals if seal)
        sets = {job.wildcards["features"] for job in redone if job.rule != "train"}
        trainings = sum(job.rule == "train" for job in redone)
        took = f" They took {duration(seconds)}." if seconds else ""
        return (
            f"Warning: a change of attncap's code alone redoes feature sets ({len(sets)}) and "
            f"trainings ({trainings}).{took} To keep them, give --keep-models (keep_models: true)."
        )

    def _estimate(self, jobs: list[Any]) -> str:
        recipes = {_run(job): self._recipe(job) for job in jobs if self._rule(job) == "train"}
        known = {run: recipe for run, recipe in recipes.items() if recipe}
        return self.forecast.in_words(known, Counter(map(self._rule, jobs)))

    def _rule(self, job: Any) -> str:
        """Its name here, whatever a module's user calls it."""
        planned = self._ours(job)
        return str(planned[0].rule if planned else job.rule.name).removesuffix("_point")

    def _recipe(self, job: Any) -> Recipe | None:
        """None until the sweeps that decide it have ended."""
        with suppress(IncompleteCheckpointException, KeyError):
            return self.plan.trained(job.wildcards.variant).recipe
        return None

    def _describe_jobs(self) -> dict[str, Any]:
        dag, scheduler, described = self.workflow.dag, self.workflow.scheduler, []
        for job in list(dag.jobs):
            state = "waiting" if dag.needrun(job) and not dag.finished(job) else "done"
            state = "running" if job in scheduler.running else state
            state = "failed" if job in scheduler.failed else state
            recipe = self._rule(job) == "train" and state != "done" and self._recipe(job)
            seconds = self.forecast.training(recipe) if recipe else None
            entry = {"rule": self._rule(job), "run": _run(job), "state": state, "seconds": seconds}
            if self.plan.config.preflight and state == "done" and (planned := self._ours(job)):
                asked = {key: job.resources.get(key) for key in ("mem_mb", "runtime")}
                entry |= {"costs": str(planned[0].costs_path), **asked}
            described.append(entry)
        return {"jobs": described}


def _run(job: Any) -> str:
    wildcards = job.wildcards_dict
    is_run = {"variant", "seed"} <= wildcards.keys()
    return f"{wildcards['variant']}.seed{wildcards['seed']}" if is_run else ""
