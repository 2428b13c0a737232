"""A job's stamp: its settings, and the contents of every file that it read or wrote.

A result is current while its stamp holds, whatever the files' dates and Snakemake's own records.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from attncap.errors import InputError
from attncap.util import digests
from attncap.util.files import read_stored, write_json

FORMAT_VERSION = 1

States = dict[str, digests.State]


@dataclass(frozen=True)
class Stamp:
    settings: str
    inputs: States
    outputs: States
    noted: States  # photos, weights and the like, which the job found by itself
    seconds: float = 0  # how long the job took

    @classmethod
    def load(cls, path: Path) -> "Stamp":
        try:
            stored = read_stored(path, "stamp", FORMAT_VERSION)
        except InputError:
            return cls("", {}, {}, {})
        files = (stored[kind].items() for kind in ("inputs", "outputs", "noted"))
        inputs, outputs, noted = ({name: tuple(s) for name, s in own} for own in files)
        return cls(stored["settings"], inputs, outputs, noted, stored.get("seconds", 0))

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **vars(self)})


def is_current(path: Path, settings: str) -> bool:
    stamp, has_new_dates = Stamp.load(path), False
    if stamp.settings != settings:
        return False
    for files in (stamp.inputs, stamp.outputs, stamp.noted):
        for name, earlier in files.items():
            if (now := digests.state(name, earlier)) == earlier:
                continue
            if now == digests.ABSENT and files is not stamp.noted:
                # Snakemake makes a deleted result again when it is needed, as it was last made.
                now = _last_made(path.parent).get(name, earlier)
            else:
                files[name], has_new_dates = now, True
            if now[-1] != earlier[-1]:
                return False
    if has_new_dates:  # or each later plan would read those files again
        with contextlib.suppress(OSError):
            stamp.save(path)
    return True


@cache
def _last_made(folder: Path) -> States:
    stamps = map(Stamp.load, folder.glob("*.json"))
    return {name: own for stamp in stamps for name, own in stamp.outputs.items()}


@contextlib.contextmanager
def stamping(
    path: Path, settings: str, inputs: Sequence[str], outputs: Sequence[str]
) -> Iterator[None]:
    """Write the stamp if the block succeeds."""
    earlier, started = Stamp.load(path), time.monotonic() - time.process_time()  # imports count
    digests.remember(earlier.inputs | earlier.noted)
    read = {name: digests.state(name) for name in inputs}
    with digests.noting() as noted:
        yield
    written = {name: digests.state(name) for name in outputs}
    Stamp(settings, read, written, noted, round(time.monotonic() - started, 1)).save(path)
