"""`attncap run --preflight`."""

import shutil
from dataclasses import replace
from pathlib import Path

import click

from attncap.cli.watch import run_quietly
from attncap.config.experiment import Experiment
from attncap.errors import AttncapError, ConfigError
from attncap.util.files import read_json
from attncap.workflow import needs
from attncap.workflow.preflight import Costs, as_preflight
from attncap.workflow.status import WORKFLOW_FILE


def run_preflight(command: list[str], experiment: Experiment, folder: Path) -> None:
    """`command` starts Snakemake in `folder`."""
    if experiment.config.tables_only:
        raise ConfigError("`tables_only` runs nothing that a preflight could measure")
    preflight = as_preflight(experiment)
    work_dir = folder / preflight.config.work_dir
    if work_dir.exists():  # every job must run, to be measured
        shutil.rmtree(work_dir)
    logs, at = work_dir / experiment.name / "logs", command.index("--snakefile")
    # The networks first: a data set's download may take an hour.
    for name, until in [("networks", ["--until", "fetch_networks"]), ("preflight", [])]:
        if run_quietly([*command[:at], *until, *command[at:]], logs / f"{name}.log", name, folder):
            raise AttncapError(
                f"the preflight failed; the cause is above, and each job's log in {logs}"
            )
    costs = [
        replace(
            Costs.load(folder / job["costs"]), asked_mb=job["mem_mb"], asked_minutes=job["runtime"]
        )
        for job in read_json(work_dir / experiment.name / WORKFLOW_FILE)["jobs"]
        if "costs" in job
    ]
    shutil.rmtree(work_dir)  # its models and scores mean nothing
    report(experiment, costs, shutil.disk_usage(work_dir.parent).free)


def report(experiment: Experiment, costs: list[Costs], free_bytes: int) -> None:
    found = needs.estimate(experiment, costs)
    click.echo(f"\nEvery stage ran. From its start, {experiment.name} will need about:\n")
    click.echo(needs.table([need for _, need in found]))
    click.echo(
        "\nJobs that run side by side divide the time. Downloads are done, and are not counted. "
        f"{needs.size(free_bytes)} of disk is free."
    )
    problems = []
    for job, need in found:
        for warning in needs.beyond_requests(experiment, job, need):
            click.echo(f"Warning: {warning}", err=True)
        if known := job.facts.get("known_features"):
            text = f"{job.wildcards['features']}: {known['text']}"
            if known["agrees"]:
                click.echo(text)
            elif known["agrees"] is None:
                click.echo(f"Warning: {text}", err=True)
            else:
                problems.append(f"{text}. These are not Anderson et al.'s features.")
    if (disk := sum(need.disk for _, need in found)) > free_bytes:
        problems.append(
            f"From its start the run needs {needs.size(disk)} of disk, but "
            f"{needs.size(free_bytes)} is free. Free some, or set work_dir."
        )
    if problems:
        raise AttncapError("\n".join(problems))
