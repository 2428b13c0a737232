"""Progress bars with time left, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm


@dataclass(frozen=True)
class Loop:
    """A bar's count at its start and after each `update`, with the time."""

    unit: str
    marks: list[tuple[int, float]]

    @property
    def items(self) -> int:
        return self.marks[-1][0]

    @property
    def seconds(self) -> float:
        return self.marks[-1][1] - self.marks[0][1]

    @property
    def pace(self) -> float:
        """Seconds per item in the loop's second half, when caches are warm."""
        count, then = self.marks[(len(self.marks) - 1) // 2]
        return (self.marks[-1][1] - then) / (self.items - count)


_loops: ContextVar[list[Loop] | None] = ContextVar("loops", default=None)


@contextmanager
def timing_loops() -> Iterator[list[Loop]]:
    """Collects the bars that this thread opens."""
    loops: list[Loop] = []
    token = _loops.set(loops)
    try:
        yield loops
    finally:
        _loops.reset(token)


class _Bar(tqdm):
    loop: Loop | None = None

    # Releases of tqdm and of its stubs disagree on whether `n` may be None.
    def update(self, n: Any = 1) -> bool | None:
        if self.loop and n:
            self.loop.marks.append((self.loop.items + int(n), time.monotonic()))
        return super().update(n)


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> "tqdm[Any]":
    # A log file keeps every refresh, so refresh it seldom. Short work shows no bar.
    interval = 0.2 if sys.stderr.isatty() else 3.0
    bar = _Bar(
        items,
        desc=description,
        mininterval=interval,
        maxinterval=4 * interval,
        delay=2,
        dynamic_ncols=True,
        **options,
    )
    if items is None and (loops := _loops.get()) is not None:
        bar.loop = Loop(options.get("unit", ""), [(0, time.monotonic())])
        loops.append(bar.loop)
    return bar
