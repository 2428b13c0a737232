"""`attncap run --preflight`."""

import shutil
from pathlib import Path

import click

from attncap.cli.watch import run_quietly
from attncap.config.experiment import Experiment
from attncap.config.preflight import as_preflight, costs_folder
from attncap.errors import AttncapError, ConfigError
from attncap.report import needs
from attncap.util.costs import Costs


def run_preflight(command: list[str], experiment: Experiment, folder: Path) -> None:
    """`command` starts Snakemake in `folder`."""
    if experiment.config.tables_only:
        raise ConfigError("`tables_only` runs nothing that a preflight could measure")
    preflight = as_preflight(experiment)
    own = folder / preflight.config.work_dir
    if own.exists():  # every job must run, to be measured
        shutil.rmtree(own)
    logs, at = own / experiment.name / "logs", command.index("--snakefile")
    # The networks first: a data set's download may take an hour.
    for name, until in [("networks", ["--until", "fetch_networks"]), ("preflight", [])]:
        if run_quietly([*command[:at], *until, *command[at:]], logs / f"{name}.log", name, folder):
            raise AttncapError(
                f"the preflight failed; the cause is above, and each job's log in {logs}"
            )
    costs = [Costs.load(path) for path in (folder / costs_folder(preflight)).glob("*.json")]
    shutil.rmtree(own)  # its models and scores mean nothing
    report(experiment, costs, shutil.disk_usage(own.parent).free)


def report(experiment: Experiment, costs: list[Costs], free_bytes: int) -> None:
    found = needs.estimate(experiment, costs)
    click.echo(f"\nEvery stage ran. From its start, {experiment.name} will need about:\n")
    click.echo(needs.table([need for _, need in found]))
    click.echo(
        "\nJobs that run side by side divide the time. Downloads are done, and are not counted. "
        f"{needs.size(free_bytes)} of disk is free."
    )
    problems = []
    for own, need in found:
        for warning in needs.beyond_requests(experiment, own, need):
            click.echo(f"Warning: {warning}", err=True)
        if known := own.facts.get("known_features"):
            text = f"{own.wildcards['features']}: {known['text']}"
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
