"""The processes that train one model together. One process alone needs no backend."""

import inspect
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from attncap.errors import TrainingError
from attncap.util.runtime import (
    choose_device,
    claim_usable_gpus,
    job_device,
    keep_freed_memory,
    log_device,
)

Item = TypeVar("Item")
CLAIMED_GPUS = "ATTNCAP_GPUS"


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def gather(self, local: Item) -> list[Item]:
        if self.size == 1:
            return [local]
        gathered: list[Any] = [None] * self.size
        distributed.all_gather_object(gathered, local)
        return gathered

    def wrap(self, objective: nn.Module, has_unused_parameters: bool) -> nn.Module:
        if self.size == 1:
            return objective
        parallel = nn.parallel.DistributedDataParallel
        # PyTorch 2.14 warns of the old name, and 2.10 lacks the new one.
        is_renamed = "forward_sync_buffers" in inspect.signature(parallel).parameters
        option = "forward_sync_buffers" if is_renamed else "broadcast_buffers"
        options: dict[str, Any] = {option: False, "find_unused_parameters": has_unused_parameters}
        return parallel(objective, **options)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


@contextmanager
def join_group(device_name: str, jobs_per_gpu: int) -> Iterator[ProcessGroup]:
    if not under_torchrun():
        with job_device(device_name, jobs_per_gpu) as device:
            yield ProcessGroup(device)
        return
    keep_freed_memory()
    device = choose_device(device_name)
    if device.type == "cuda":
        local, claimed = int(os.environ["LOCAL_RANK"]), os.environ.get(CLAIMED_GPUS)
        device = torch.device("cuda", int(claimed.split(",")[local]) if claimed else local)
        torch.cuda.set_device(device)
    log_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def launch(arguments: Sequence[str], processes: int, device_name: str, jobs_per_gpu: int) -> None:
    """Run a stage in several processes on this machine, holding a GPU for each if it has GPUs."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = dict(os.environ)
    with ExitStack() as stack:
        if choose_device(device_name).type == "cuda":
            gpus = stack.enter_context(claim_usable_gpus(processes, jobs_per_gpu))
            environment[CLAIMED_GPUS] = ",".join(map(str, gpus))
        command = [*torchrun, *rendezvous, "-m", "attncap.stages", *arguments]
        if subprocess.run(command, env=environment, check=False).returncode:
            raise TrainingError("a training process failed; its message is above")
