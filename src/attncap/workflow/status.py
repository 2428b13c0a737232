"""Where an experiment's runs stand, from the files that the workflow and its trainings keep."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attncap.models.file import read_record
from attncap.util.heartbeat import listen

WORKFLOW_FILE = "workflow.status"
_RUNNING = {
    "package": "decoding",
    "decode": "decoding",
    "caption_zero_shot": "decoding",
    "score": "scoring",
}


@dataclass(frozen=True)
class Run:
    name: str
    state: str
    epoch: int | None = None
    epochs: int | None = None
    selected_by: str | None = None
    best: float | None = None  # on validation
    best_epoch: int | None = None
    seconds_left: float | None = None  # of training
    may_stop_early: bool = False


@dataclass(frozen=True)
class Status:
    experiment: str
    state: str
    jobs: dict[str, int]  # how many are in each state
    running: list[str]  # the rules of jobs that belong to no one run
    runs: list[Run]


def is_running(work: Path) -> bool:
    """Whether a workflow lives in this experiment's folder, on whatever host."""
    beat = listen(work / WORKFLOW_FILE)
    return bool(beat and not beat["ending"])


def experiment_status(work: Path) -> Status | None:
    """That of the last command which had something to do in this experiment's folder."""
    if not (workflow := listen(work / WORKFLOW_FILE)):
        return None
    has_ended, jobs = bool(workflow["ending"]), workflow["jobs"]
    by_run = defaultdict(list)
    for job in jobs:
        if has_ended and job["state"] == "running":
            job["state"] = "stopped"
        by_run[job["run"]].append(job)
    shared = by_run.pop("", [])
    runs = [_run(work / "training" / name, of_run, has_ended) for name, of_run in by_run.items()]
    # Another command may be training other variants.
    others = (path for path in sorted(work.glob("training/*.status")) if path.stem not in by_run)
    beats = ((path.stem, listen(path)) for path in others)
    runs += [_from_beat(name, "training", b) for name, b in beats if b and not b["ending"]]
    running = sorted({job["rule"] for job in shared if job["state"] == "running"})
    counts = dict(Counter(job["state"] for job in jobs))
    return Status(work.name, workflow["ending"] or "running", counts, running, runs)


def _run(stem: Path, jobs: list[dict[str, Any]], has_ended: bool) -> Run:
    name, states = stem.name, {job["state"]: job["rule"] for job in jobs}
    if "running" in states:
        # A training that runs says so itself. Until then it loads, or waits in a cluster's queue.
        state = _RUNNING.get(states["running"], "starting")
    else:
        state = next((s for s in ("failed", "stopped", "waiting") if s in states), "done")
    state = "not run" if has_ended and state == "waiting" else state
    if not (training := next((job for job in jobs if job["rule"] == "train"), None)):
        return Run(name, state)
    beat = listen(stem.with_name(f"{name}.status"))
    if beat and not beat["ending"]:  # on a cluster it can outlive the workflow
        return _from_beat(name, "training" if "epoch" in beat else "starting", beat)
    if training["state"] == "done":
        return _from_model(name, state, stem.with_name(f"{name}.safetensors"))
    if beat and training["state"] in ("failed", "stopped"):
        return _from_beat(name, "stopped" if beat["ending"] == "stopped" else state, beat)
    return Run(name, state, seconds_left=training["seconds"])


def _from_beat(name: str, state: str, beat: dict[str, Any]) -> Run:
    return Run(name, state, **{key: beat[key] for key in beat if key in Run.__annotations__})


def _from_model(name: str, state: str, path: Path) -> Run:
    record = (read_record(path) if path.exists() else None) or {}
    if not (epochs := record.get("epochs")):
        return Run(name, state)
    by, best = record["selected_by"], record["best_epoch"]
    return Run(name, state, len(epochs), len(epochs), by, epochs[best - 1]["validation"][by], best)
