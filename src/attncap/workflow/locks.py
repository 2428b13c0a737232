"""Locks that end with their process, which Snakemake's own do not.

They are POSIX locks, since more cluster file systems share those between hosts than `flock`'s.
"""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

STATE = Path(".snakemake")
# `attncap run` gives its process id here, and the workflow lives no longer than that process.
LAUNCHER = "ATTNCAP_LAUNCHER"

log = logging.getLogger(__name__)


def hold(lock: str) -> None:
    """Mark one of Snakemake's lock files as this process's, until the process ends."""
    with suppress(OSError):
        fcntl.lockf(os.open(lock, os.O_RDWR), fcntl.LOCK_EX)


def remove_ownerless_locks() -> None:
    for lock in (STATE / "locks").glob("*.lock"):
        # An error means a live owner, or a file system with no locks. The lock then stands.
        with suppress(OSError), lock.open("r+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.unlink()


def is_held(lock: Path) -> bool:
    """By another process. A file system with no locks says no."""
    try:
        with lock.open("r+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


@contextmanager
def sole_job(lock: Path) -> Iterator[None]:
    """Wait for the same job of an earlier run, if that outlived its Snakemake."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # or else there are no locks here
                log.warning("waiting for an earlier run's job, which is making the same result")
                fcntl.lockf(file, fcntl.LOCK_EX)
        yield
