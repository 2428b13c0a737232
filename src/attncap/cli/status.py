"""`attncap status`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from attncap.errors import InputError
from attncap.util.text import duration

if TYPE_CHECKING:
    from attncap.workflow.status import Run, Status


@click.command("status", short_help="Show each run's state, epoch, best score and time left.")
@click.argument("work", default="work", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print only JSON, on the 0-1 scale.")
def command(work: Path, as_json: bool) -> None:
    """Show where the runs in WORK stand: a work folder, one experiment's, or its name.

    It only reads files, so it works from any host that sees them.
    """
    from attncap.workflow.status import WORKFLOW_FILE, experiment_status

    folder = work if work.is_dir() else "work" / work
    files = [*folder.glob(WORKFLOW_FILE), *sorted(folder.glob(f"*/{WORKFLOW_FILE}"))]
    if not (found := [s for path in files if (s := experiment_status(path.parent.resolve()))]):
        raise InputError(
            f"{work}: no experiment has started there. Give its `work_dir`, or go to the folder "
            "that it was started in"
        )
    if as_json:
        click.echo(json.dumps(list(map(asdict, found)), indent=2))
    else:
        click.echo("\n\n".join(map(_describe, found)))


def _describe(status: "Status") -> str:
    now = f"; now {', '.join(status.running)}" if status.running else ""
    done = f"{status.jobs.get('done', 0)} of {sum(status.jobs.values())} jobs done"
    rows = [["run", "state", "epoch", "best on validation", "training left"]]
    rows += map(_cells, status.runs)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"{status.experiment}: {status.state}, {done}{now}", *lines])


def _cells(run: "Run") -> list[str]:
    best = left = ""
    if run.best is not None:
        best = f"{run.selected_by} {100 * run.best:.1f} (epoch {run.best_epoch})"
    if run.seconds_left is not None:
        left = f"{'at most' if run.may_stop_early else 'about'} {duration(run.seconds_left)}"
    return [run.name, run.state, f"{run.epoch}/{run.epochs}" if run.epoch else "", best, left]
