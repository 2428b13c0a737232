"""Progress bars with time left, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> "tqdm[Any]":
    # A log file keeps every refresh, so refresh it seldom. Short work shows no bar.
    interval = 0.2 if sys.stderr.isatty() else 3.0
    return tqdm(
        items,
        desc=description,
        mininterval=interval,
        maxinterval=4 * interval,
        delay=2,
        dynamic_ncols=True,
        **options,
    )
