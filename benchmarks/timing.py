"""Alternating timings, and what the hardware can do."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from attncap.models.ops import Linear, fixed_weights
from attncap.util.runtime import autocast, has_bfloat16, tensor_float32


def seconds(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def alternate(
    sides: dict[str, Callable[[], object]], device: torch.device, rounds: int, per: int = 1
) -> dict[str, dict[str, Any]]:
    """Seconds for each of `per` units of work. One round warms up; then the sides take turns."""
    times = [
        {name: seconds(work, device) / per for name, work in sides.items()}
        for _ in range(rounds + 1)
    ]
    return {name: summary([one_round[name] for one_round in times[1:]]) for name in sides}


def summary(times: list[float]) -> dict[str, Any]:
    return {"median_s": statistics.median(times), "min_s": min(times), "max_s": max(times)}


def peak_rate(device: torch.device, precision: str) -> float:
    """The most FLOP/s that a large square matmul reaches, by PyTorch's default or our layer."""
    size = 8192 if device.type == "cuda" else 2048
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    layer = Linear(size, size, bias=False, device=device)
    x, weight = torch.randn(size, size, device=device, dtype=dtype), layer.weight.detach().to(dtype)
    with fixed_weights(), autocast(device, dtype), tensor_float32(precision == "tf32"):
        found = alternate({"default": lambda: x @ weight.T, "ours": lambda: layer(x)}, device, 9)
    return 2 * size**3 / min(side["min_s"] for side in found.values())


def hardware(device: torch.device) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name, family = (re.search(rf"{key}\s*: (.*)", text) for key in ("model name", "cpu family"))
    return {
        "processor": name[1] if name else platform.processor(),
        "processor_family": family and family[1],
        "threads": torch.get_num_threads(),
        "load_at_start": os.getloadavg()[0],
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "bfloat16": has_bfloat16(device),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def private_megabytes(process: int) -> float:
    """Linux's count of memory that no file backs."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024
