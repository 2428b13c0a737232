"""The optimiser, its schedule, and one update."""

import math

import torch
from torch import nn

from attncap.config.training import TrainingSettings
from attncap.models.ops import Tensors
from attncap.training.batches import Batch
from attncap.util.runtime import autocast, compute_dtype


def learning_rate(settings: TrainingSettings, step: int, steps: int, cuts: int) -> float:
    """For update number `step` of `steps`, from 1, after `cuts` plateaus."""
    match settings.schedule:
        case "constant":
            share = 1.0
        case "plateau":
            share = settings.plateau_factor**cuts
        case "inverse_sqrt":
            share = min(step / settings.warmup_steps, math.sqrt(settings.warmup_steps / step))
        case "one_cycle":
            peak = max(1, round(settings.warmup_share * steps))
            falling = (1 + math.cos(math.pi * (step - peak) / (steps - peak + 1))) / 2
            share = step / peak if step <= peak else falling
    return settings.learning_rate * share


def make_optimiser(model: nn.Module, settings: TrainingSettings) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "adamax":
        return torch.optim.Adamax(model.parameters(), rate, weight_decay=decay, foreach=True)
    kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return kind(model.parameters(), rate, weight_decay=decay, fused=True)


class Updater:
    """A whole training step. It never reads a value back, so a GPU can run ahead of the host."""

    def __init__(
        self,
        objective: nn.Module,
        settings: TrainingSettings,
        device: torch.device,
        processes: int = 1,
    ) -> None:
        self.objective, self.settings = objective, settings
        self.device, self.processes = device, processes
        self.dtype = compute_dtype(settings.precision, device)
        self.optimiser = make_optimiser(objective, settings)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def backward(self, batch: Batch) -> Tensors:
        self.optimiser.zero_grad()
        with autocast(self.device, self.dtype):
            figures = self.objective(batch.to(self.device))
        # DistributedDataParallel averages gradients, while the shares' losses add up.
        self.scaler.scale(self.processes * figures["loss"]).backward()
        return {name: value.detach() for name, value in figures.items()}

    def __call__(self, batch: Batch, rate: float) -> Tensors:
        figures = self.backward(batch)
        if self.settings.clip_norm is not None:
            self.scaler.unscale_(self.optimiser)
            parameters = self.objective.parameters()
            nn.utils.clip_grad_norm_(parameters, self.settings.clip_norm, foreach=True)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return figures
