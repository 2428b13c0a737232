"""Running Snakemake behind one line of progress. What it prints goes to a log."""

import contextlib
import fcntl
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NoReturn

import click
from tqdm import tqdm

from attncap.util.files import NO_ROOM
from attncap.workflow.locks import LAUNCHER

_JOBS = re.compile(r"^total +(\d+)$|^(\d+) of (\d+) steps .* done$")
# A job's own progress bar, or the end of an epoch.
_ACTIVITY = re.compile(r"^([\w. /-]+: +\d+%|\S+ epoch \d+/\d+)")
_MARKED = re.compile("(Warning|Note): .*")
_FAILED_LOG = re.compile(r"^ +log: (.*) \(check log file", re.MULTILINE)
_LINES_OF_A_FAILURE = 40


@contextlib.contextmanager
def _started(command: list[str], log: IO[bytes] | None) -> Iterator["subprocess.Popen[bytes]"]:
    """SIGTERM is passed on, and ends this process once Snakemake has stopped its jobs."""
    process = subprocess.Popen(command, stderr=log, env=os.environ | {LAUNCHER: str(os.getpid())})
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        process.terminate()

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield process
    finally:
        signal.signal(signal.SIGTERM, before)
    if stopped:
        click.echo("\nStopped by SIGTERM. The same command goes on from here.", err=True)
        sys.exit(128 + signal.SIGTERM)


def run_aloud(command: list[str]) -> int | None:
    with _started(command, None) as process:
        return wait_for(process)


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
    log, sink = _own_log(log)
    bar, status, rest, warned = None, None, "", set[str]()
    with (
        sink,
        log.open(encoding="utf-8", errors="replace") as source,
        _started(command, sink) as process,
    ):
        while status is None:
            status = wait_for(process, 0.3)
            *lines, rest = (rest + source.read()).split("\n")
            for line in lines:
                if jobs := _JOBS.match(line):
                    bar = _bar(name, int(jobs[1] or 0)) if bar is None else bar
                    # The end of a sweep adds its winner's jobs.
                    bar.n, bar.total = int(jobs[2] or bar.n), int(jobs[3] or jobs[1])
                elif (marked := _MARKED.search(line)) and marked[0] not in warned:
                    warned.add(marked[0])
                    tqdm.write(marked[0], sys.stderr)
                elif bar is not None and (activity := _ACTIVITY.match(line)):
                    bar.set_postfix_str(" ".join(activity[1].split()), refresh=False)
            if bar is not None:
                bar.update(0)
    if bar is not None:
        bar.set_postfix_str("", refresh=False)
        bar.close()
    if status:
        _require_room(log.parent, folder / ".snakemake")
    if status or bar is None:
        _show_cause(log, folder)
    return status


def _own_log(first: Path) -> tuple[Path, IO[bytes]]:
    """An empty log, with a number in its name if another run is still writing to the first."""
    first.parent.mkdir(parents=True, exist_ok=True)
    log, number = first, 1
    while True:
        sink = log.open("ab")
        try:
            fcntl.flock(sink, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sink.close()
            log = first.with_stem(f"{first.stem}.{(number := number + 1)}")
            continue
        except OSError:  # a file system with no locks
            pass
        sink.truncate(0)
        return log, sink


def _bar(name: str, jobs: int) -> "tqdm[NoReturn]":
    # No time left is given, since one job may take a second and the next a day.
    layout = "{desc}: {n} of {total} jobs done in {elapsed}{postfix}"
    seconds = 0.5 if sys.stderr.isatty() else 60
    return tqdm(desc=name, total=jobs, bar_format=layout, mininterval=seconds, miniters=0)


def _require_room(*folders: Path) -> None:
    """On a full disk the logs cannot tell the cause, and Snakemake fails in ways of its own."""
    for folder in folders:
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(os.urandom(2**16))  # zeros would be compressed away
        except OSError as error:
            if error.errno in NO_ROOM:
                raise OSError(error.errno, error.strerror, str(folder)) from None


def _show_cause(log: Path, folder: Path) -> None:
    failed = (folder / name for name in _FAILED_LOG.findall(log.read_text("utf-8", "replace")))
    for path in dict.fromkeys(filter(Path.is_file, failed)) or [log]:
        lines = path.read_text("utf-8", "replace").splitlines()
        errors = (n for n, line in enumerate(lines) if line.startswith(("Error: ", "Traceback")))
        click.echo("\n".join(lines[next(errors, -_LINES_OF_A_FAILURE) :]), err=True)
