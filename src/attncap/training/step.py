"""One training step, run eagerly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from attncap.config.training import TrainingSettings
from attncap.models.ops import Tensors
from attncap.training.batches import Batch
from attncap.training.optimisation import make_optimiser
from attncap.util.runtime import autocast, compute_dtype, has_bfloat16, tensor_float32


class Updater:
    """It never reads a value back, so a GPU can run ahead of the host."""

    def __init__(
        self,
        objective: nn.Module,
        settings: TrainingSettings,
        device: torch.device,
        processes: int = 1,
    ) -> None:
        self.objective, self.settings = objective, settings
        self.device, self.processes = device, processes
        on_gpu, precision = device.type == "cuda", settings.precision
        # On a GPU, bfloat16's casts cost about what its matmuls save. fp16 needs loss scaling,
        # which with Adamax reads a value back, so that the step cannot be a CUDA graph.
        if on_gpu and precision == "auto":
            precision = "tf32"
        # TF32 came with the same GPUs as bfloat16. Older ones compute in fp32.
        self.tf32 = on_gpu and precision == "tf32" and has_bfloat16(device)
        self.dtype = compute_dtype("fp32" if precision == "tf32" else precision, device)
        self.optimiser = make_optimiser(objective, settings, capturable=on_gpu)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        # A tensor, since a CUDA graph would capture a float as a constant.
        self.rate = torch.zeros((), device=device) if on_gpu else None
        self.rates: dict[int, torch.Tensor] = {}  # for each group of parameters

    def record(self) -> dict[str, str]:
        precision = "tf32" if self.tf32 else str(self.dtype).removeprefix("torch.")
        return {"precision": precision, "step": "eager"}

    def __call__(self, batch: Batch, rate: float) -> Tensors:
        self.set_rate(rate)
        losses = self.backward(batch)
        self.update()
        return losses

    def set_rate(self, rate: float) -> None:
        for index, group in enumerate(self.optimiser.param_groups):
            group_rate = rate * group.get("rate_share", 1)
            if self.rate is not None and index not in self.rates:
                self.rates[index] = self.rate.clone() if index else self.rate
            group["lr"] = group_rate if self.rate is None else self.rates[index].fill_(group_rate)

    def backward(self, batch: Batch) -> Tensors:
        return self.differentiate(lambda: self.objective(batch.to(self.device)))

    def differentiate(self, forward: Callable[[], Tensors]) -> Tensors:
        self.optimiser.zero_grad()
        with tensor_float32(self.tf32):
            with autocast(self.device, self.dtype):
                losses = forward()
            # DistributedDataParallel averages gradients, while the shares' losses add up.
            self.scaler.scale(self.processes * losses["loss"]).backward()
        return {name: value.detach() for name, value in losses.items()}

    def update(self) -> None:
        if self.settings.clip_norm is not None:
            self.scaler.unscale_(self.optimiser)
            parameters = self.objective.parameters()
            nn.utils.clip_grad_norm_(parameters, self.settings.clip_norm, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def load_optimiser(self, saved: dict[str, Any]) -> None:
        """Load the moments only: its options depend on this device, not on the one that saved."""
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": saved["state"]})
