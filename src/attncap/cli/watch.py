"""Running Snakemake behind one line of progress. What it prints goes to a log."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import click
from tqdm import tqdm

_JOBS = re.compile(r"^total +(\d+)$|^(\d+) of \d+ steps .* done$")
# A job's own progress bar, or the end of an epoch.
_ACTIVITY = re.compile(r"^([\w. /-]+: +\d+%|\S+ epoch \d+/\d+)")
_FAILED_LOG = re.compile(r"^ +log: (.*) \(check log file", re.MULTILINE)
_LINES_OF_A_FAILURE = 40


def wait_for(process: "subprocess.Popen[bytes]", seconds: float | None = None) -> int | None:
    """Ctrl-C reaches Snakemake too, which needs time to cancel its jobs and unlock the folder."""
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            try:
                return process.wait(seconds)
            except subprocess.TimeoutExpired:
                return None


def run_quietly(command: list[str], log: Path, name: str, folder: Path) -> int:
    """Warnings still show, and so does the log of a job that fails."""
    log.parent.mkdir(parents=True, exist_ok=True)
    bar, status, rest, warned = None, None, "", set[str]()
    with log.open("wb") as sink, log.open(encoding="utf-8", errors="replace") as source:
        process = subprocess.Popen(command, stderr=sink)
        while status is None:
            status = wait_for(process, 0.3)
            *lines, rest = (rest + source.read()).split("\n")
            for line in lines:
                if jobs := _JOBS.match(line):
                    bar = _bar(name, int(jobs[1] or 0)) if bar is None else bar
                    bar.n = int(jobs[2] or bar.n)
                elif (
                    "Warning: " in line and (text := line[line.index("Warning: ") :]) not in warned
                ):
                    warned.add(text)
                    tqdm.write(text, sys.stderr)
                elif bar is not None and (activity := _ACTIVITY.match(line)):
                    bar.set_postfix_str(" ".join(activity[1].split()), refresh=False)
            if bar is not None:
                bar.update(0)
    if bar is not None:
        bar.set_postfix_str("", refresh=False)
        bar.close()
    if status or bar is None:
        _show_cause(log, folder)
    return status


def _bar(name: str, jobs: int) -> "tqdm[NoReturn]":
    # No time left is given, since one job may take a second and the next a day.
    layout = "{desc}: {n} of {total} jobs done in {elapsed}{postfix}"
    seconds = 0.5 if sys.stderr.isatty() else 60
    return tqdm(desc=name, total=jobs, bar_format=layout, mininterval=seconds, miniters=0)


def _show_cause(log: Path, folder: Path) -> None:
    failed = (folder / name for name in _FAILED_LOG.findall(log.read_text("utf-8", "replace")))
    for path in dict.fromkeys(filter(Path.is_file, failed)) or [log]:
        lines = path.read_text("utf-8", "replace").splitlines()
        errors = (n for n, line in enumerate(lines) if line.startswith(("Error: ", "Traceback")))
        click.echo("\n".join(lines[next(errors, -_LINES_OF_A_FAILURE) :]), err=True)
