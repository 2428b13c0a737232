"""What a job cost: its time, its memory, and the pace of its loops."""

import resource
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from attncap.util.files import read_json, write_json
from attncap.util.progress import Loop


@dataclass(frozen=True)
class Costs:
    rule: str
    wildcards: dict[str, str]
    asked_bytes: int
    asked_seconds: int
    fixed_seconds: float = 0  # outside its loops
    loops: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # items, seconds each
    memory: int = 0  # bytes, of its largest process
    gpu_memory: int = 0
    written: int = 0
    facts: dict[str, Any] = field(default_factory=dict)

    def pace(self, unit: str) -> float:
        """Seconds for one image or batch, in all the loops that count them."""
        return sum(seconds for _, seconds in self.loops.get(unit, []))

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Costs":
        return cls(**read_json(path))


def measured(started: float, loops: list[Loop]) -> dict[str, Any]:
    """Of this process and its children, since `started` by the monotonic clock."""
    usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    outside = time.monotonic() - started - sum(loop.seconds for loop in loops)
    paces: dict[str, list[tuple[int, float]]] = {}
    for loop in filter(lambda loop: loop.items, loops):
        paces.setdefault(loop.unit, []).append((loop.items, loop.pace))
    torch = sys.modules.get("torch")
    return {
        # Waiting for a free GPU takes no CPU time, and is no part of the job.
        "fixed_seconds": max(0, min(outside, sum(own.ru_utime + own.ru_stime for own in usage))),
        "loops": paces,
        "memory": max(own.ru_maxrss for own in usage) * (1 if sys.platform == "darwin" else 1024),
        "gpu_memory": torch.cuda.max_memory_reserved() if torch else 0,
    }


def bytes_in(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
