# What `attncap status` reads, and a dry run's estimate of the time.

import atexit
from collections import Counter

from attncap.stages.forecast import Forecast
from attncap.stages.status import WORKFLOW_FILE
from attncap.util.heartbeat import Heartbeat

FORECAST = Forecast(WORK)
HEARTBEATS = []  # stays empty if a workflow that includes this one has an `onstart` of its own


def kind_of(job):
    return job.rule.name.removesuffix("_point")


def run_of(job):
    return fill(RUN, **job.wildcards_dict) if "seed" in job.wildcards_dict else ""


def recipe_of(job):
    """None until the sweeps that decide it have ended."""
    with contextlib.suppress(IncompleteCheckpointException):
        return trained(job.wildcards).recipe


def describe_jobs():
    dag, scheduler, jobs = workflow.dag, workflow.scheduler, []
    for job in list(dag.jobs):
        state = "waiting" if dag.needrun(job) and not dag.finished(job) else "done"
        state = "running" if job in scheduler.running else state
        state = "failed" if job in scheduler.failed else state
        recipe = kind_of(job) == "train" and state != "done" and recipe_of(job)
        seconds = FORECAST.training(recipe) if recipe else None
        jobs.append({"rule": kind_of(job), "run": run_of(job), "state": state, "seconds": seconds})
    return {"jobs": jobs}


def end_status(ending):
    for heartbeat in HEARTBEATS:
        heartbeat.stop(ending)


def print_forecast():
    if workflow.dryrun and workflow.scheduler:
        jobs = list(workflow.dag.needrun_jobs(exclude_finished=False))
        recipes = {run_of(job): recipe_of(job) for job in jobs if kind_of(job) == "train"}
        known = {run: recipe for run, recipe in recipes.items() if recipe}
        if words := FORECAST.in_words(known, Counter(map(kind_of, jobs))):
            print(words)


if workflow.is_main_process and not CONFIG.tables_only:
    atexit.register(print_forecast)  # a dry run calls none of the handlers

    onstart:
        HEARTBEATS.append(Heartbeat(WORK / WORKFLOW_FILE, describe_jobs))

    onsuccess:
        end_status("finished")

    onerror:
        end_status("failed" if workflow.scheduler.failed else "stopped")
