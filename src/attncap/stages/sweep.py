"""Ending a sweep."""

import logging
from pathlib import Path
from typing import Any

from attncap.config.report import ReportSettings
from attncap.report.study import Study
from attncap.report.sweeps import choose_winner, sweep_note

log = logging.getLogger(__name__)


def choose(
    variant: str,
    points: dict[str, dict[str, Any]],
    grid: int,
    scores: list[Path],
    output: Path,
    by: str = "CIDEr",
) -> None:
    """Name the best of the points, given their settings and their validation scores."""
    outcome = choose_winner(variant, by, points, grid, Study(scores, ReportSettings()))
    outcome.save(output)
    log.info("%s", sweep_note(outcome, str, "test"))
