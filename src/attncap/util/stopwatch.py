"""What a job costs, with all that must be the same for two such times to be compared."""

import platform
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from attncap.util.runtime import describe

# Of one core. The operating system and an idle Snakemake stay well below it.
OTHERS_SHARE = 0.25


class Stopwatch:
    def __init__(self, device: torch.device, jobs_per_gpu: int = 1) -> None:
        self._device, self._jobs_per_gpu = device, jobs_per_gpu
        self._started, self._others = time.monotonic(), _others_seconds()

    def cost(self, images: int, *conditions: str) -> dict[str, Any]:
        seconds, on_gpu = time.monotonic() - self._started, self._device.type == "cuda"
        is_busy = _others_seconds() - self._others > OTHERS_SHARE * seconds
        return {
            "seconds_per_image": round(seconds / images, 6),
            "hardware": ", ".join([hardware(self._device), *conditions]),
            "shared": self._jobs_per_gpu > 1 if on_gpu else is_busy,
        }


def hardware(device: torch.device) -> str:
    text = describe(device)
    return text if device.type == "cuda" else text.replace("CPU", _processor(), 1)


def _others_seconds() -> float:
    """Processor time so far, of everything on this machine but this process."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + getattr(times, "steal", 0) - time.process_time()


def _processor() -> str:
    with suppress(OSError, KeyError):
        facts = dict(re.findall(r"(?m)^(.+?)\t+: (.*)", Path("/proc/cpuinfo").read_text()))
        # A virtual machine may give every generation one name.
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    return platform.processor() or platform.machine()
