"""A file that says what a process is doing, and by its date that the process still lives."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from attncap.errors import InputError
from attncap.util.files import read_stored, write_json

FORMAT_VERSION = 1
BEAT_SECONDS = 5
# A file server may show another host a minute-old file, and hosts' clocks differ.
SILENT_SECONDS = 180


class Heartbeat:
    """Writes what `describe` returns, from a thread of its own, until it is stopped."""

    def __init__(self, path: Path, describe: Callable[[], dict[str, Any]]) -> None:
        self.path, self._describe, self._stopped = path, describe, threading.Event()
        self._write(None)
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def stop(self, ending: str) -> None:
        self._stopped.set()
        self._thread.join()
        self._write(ending)

    def _beat(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            self._write(None)

    def _write(self, ending: str | None) -> None:
        process = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        # Neither a full disk nor a set that changes as it is read may stop the work itself.
        with suppress(OSError, RuntimeError, InputError):
            stored = {"format_version": FORMAT_VERSION, **process, "ending": ending}
            write_json(self.path, stored | self._describe())


def listen(path: Path) -> dict[str, Any] | None:
    """The last beat. Its `ending` is None while the process lives, and `stopped` after a kill."""
    try:
        beat = read_stored(path, "status", FORMAT_VERSION)
    except InputError:
        if path.exists():
            raise
        return None
    if not beat["ending"] and (time.time() - beat["time"] > SILENT_SECONDS or _is_gone(beat)):
        beat["ending"] = "stopped"
    return beat


def _is_gone(beat: dict[str, Any]) -> bool:
    return beat["host"] == socket.gethostname() and not psutil.pid_exists(beat["pid"])
