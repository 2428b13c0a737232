"""The hardware that a job runs on: its device, precision, threads and allocator."""

import ctypes
import itertools
import logging
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from attncap.errors import ConfigError

log = logging.getLogger(__name__)


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if usable_gpus() else "cpu"
        if name == "cpu" and torch.cuda.is_available():
            log.warning("Using the CPU, since %s", _why_no_gpu())
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ConfigError(f"device '{name}' is unknown; give auto, cpu or cuda") from None
    if device.type != "cuda":
        return device
    if not (usable := usable_gpus()):
        raise ConfigError(f"device '{name}' was asked for, but {_why_no_gpu()}")
    if device.index is None:
        return device if torch.cuda.current_device() in usable else torch.device("cuda", usable[0])
    if device.index not in usable:
        raise ConfigError(f"device '{name}' was asked for, but PyTorch can use only GPUs {usable}")
    return device


def usable_gpus() -> list[int]:
    """PyTorch calls a GPU available even if this build has no kernels for it."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [index for index in range(count) if _has_kernels(index)]


def _has_kernels(index: int) -> bool:
    """A binary (sm) runs on later GPUs of its major version, and PTX (compute) on any later one."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    gpu = torch.cuda.get_device_capability(index)
    return not built or any(  # ROCm names its architectures otherwise
        (int(major), int(minor)) <= gpu and (kind == "compute" or int(major) == gpu[0])
        for kind, major, minor in built
    )


def require_reserved_gpu() -> None:
    """For a job that a scheduler gave a GPU, which must not stand idle in silence."""
    if not usable_gpus():
        raise ConfigError(
            f"this job reserved a GPU, but {_why_no_gpu()}. To use CPUs, set `compute.device: cpu`"
        )


def _why_no_gpu() -> str:
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability(0)
        return (
            f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(0)} "
            f"(sm_{major}{minor}); https://pytorch.org/get-started/locally/ has other builds"
        )
    found = f"PyTorch finds no CUDA device on {platform.node()}"
    if torch.backends.cuda.is_built():
        return f"{found}; see whether `nvidia-smi` works there"
    return f"{found}: it was built for CPUs only, which `make install FLAVOUR=cuda` changes"


def log_device(device: torch.device) -> None:
    model = f" ({describe(device)})" if device.type == "cuda" else ""
    log.info("computing on %s%s", device, model)


def has_bfloat16(device: torch.device) -> bool:
    """True only for native support: emulated bfloat16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool({"avx512_bf16", "amx_bf16"} & avx512_flags())


def has_onednn() -> bool:
    """Whether PyTorch has the fused kernels of oneDNN, which are for x86 processors."""
    kernels = ("_linear_pointwise", "_reorder_linear_weight", "_convolution_pointwise")
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and all(hasattr(torch.ops.mkldnn, name) for name in kernels)
    )


def avx512_flags() -> set[str]:
    """The CPU's flags and vendor, if torch uses AVX-512 on it."""
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()
    return flags if torch.backends.cpu.get_cpu_capability() == "AVX512" else set()


def mkl_wastes_avx512() -> bool:
    """Whether the CPU has AVX-512 that MKL leaves unused, as it does on all but Intel's."""
    flags = avx512_flags()
    return bool(flags) and "GenuineIntel" not in flags


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    # Its cache of weights would outlive a graph's capture, and carry no gradient after sampling.
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, mixed, cache_enabled=False)


@contextmanager
def tensor_float32(enabled: bool) -> Iterator[None]:
    """Let fp32 products round their inputs to TF32, on a GPU that has it."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = enabled
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


@contextmanager
def one_thread() -> Iterator[None]:
    """Kernels round differently for different numbers of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return "CPU, 1 thread" if threads == 1 else f"CPU, {threads} threads"


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, to fault them in again next step."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(arena_max, 1)  # a thread's own arena would return them whatever the thresholds
        mallopt(mmap_threshold, 2**30)
        mallopt(trim_threshold, 2**31 - 1)


def limit_kernel_cache(captions_in_batch: float, has_pretrained_network: bool) -> None:
    """Call it before oneDNN's first kernel. It compiles one for each shape, and keeps 1,024.

    Large batches seldom repeat a shape, so that many only fragment the heap. This was measured on
    AMD's processors alone, so others keep the default. A language model's logits are so large that
    the fragments triple its memory, which no processor's speed would be worth.
    """
    if has_pretrained_network or (captions_in_batch >= 200 and mkl_wastes_avx512()):
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, "128")


@contextmanager
def claim_gpus(
    names: list[str], count: int = 1, jobs_per_gpu: int = 1, folder: Path | None = None
) -> Iterator[list[int]]:
    """Wait for `count` of the GPUs and hold them. Snakemake assigns no device to local jobs.

    Yields positions in `names`. The locks die with the process, so a killed job frees its GPUs.
    """
    if count > len(names):
        raise ConfigError(f"a job asks for {count} GPUs, but {len(names)} are visible")
    folder = folder or Path(tempfile.gettempdir()) / f"attncap-gpus-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    held: set[int] = set()
    with ExitStack() as locks:
        # One claimant at a time, or two jobs could each hold half of what both need.
        with FileLock(folder / "queue.lock"):
            for attempt in itertools.count():
                for share, index in itertools.product(range(jobs_per_gpu), range(len(names))):
                    if index not in held and len(held) < count:
                        with suppress(Timeout):
                            locks.enter_context(
                                FileLock(folder / f"{names[index]}.{share}.lock", 0)
                            )
                            held.add(index)
                if len(held) == count:
                    break
                if not attempt:
                    log.info("waiting for a free GPU")
                time.sleep(0.2)
        yield sorted(held)


@contextmanager
def claim_usable_gpus(count: int, jobs_per_gpu: int) -> Iterator[list[int]]:
    """Yields CUDA's indices. A UUID means the same card whatever CUDA_VISIBLE_DEVICES says."""
    usable = usable_gpus()
    names = [str(torch.cuda.get_device_properties(index).uuid) for index in usable]
    with claim_gpus(names, count, jobs_per_gpu) as positions:
        yield [usable[position] for position in positions]


@contextmanager
def job_device(name: str = "auto", jobs_per_gpu: int = 1) -> Iterator[torch.device]:
    """Set this process up for heavy work and give it a device of its own."""
    keep_freed_memory()
    device = choose_device(name)
    if device.type != "cuda":
        log_device(device)
        yield device
        return
    with claim_usable_gpus(1, jobs_per_gpu) as (index,):
        torch.cuda.set_device(index)
        log_device(device := torch.device("cuda", index))
        yield device
