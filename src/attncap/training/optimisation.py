"""The optimiser, its schedule, and the moving average of the weights."""

import copy
import math
from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from attncap.config.training import TrainingSettings
from attncap.models.decoder import Decoder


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


def make_optimiser(
    model: nn.Module, settings: TrainingSettings, capturable: bool = False
) -> torch.optim.Optimizer:
    kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "adamax": torch.optim.Adamax}
    kernel = "foreach" if settings.optimiser == "adamax" else "fused"  # Adamax has no fused one
    options = {"weight_decay": settings.weight_decay, "capturable": capturable, kernel: True}
    return kinds[settings.optimiser](_groups(model), settings.learning_rate, **options)


def _groups(model: nn.Module) -> list[dict[str, Any]]:
    """A layer with a `rate_share` has its learning rate multiplied by that factor."""
    groups: list[dict[str, Any]] = [
        {"params": list(layer.parameters()), "rate_share": layer.rate_share}
        for layer in model.modules()
        if hasattr(layer, "rate_share")
    ]
    scaled = {id(parameter) for group in groups for parameter in group["params"]}
    return [{"params": [p for p in model.parameters() if id(p) not in scaled]}, *groups]


class Average:
    """The weights that are validated and kept, since they vary less than the trained ones.

    Not `AveragedModel`, which waits for the GPU at every step to read its own count.
    """

    def __init__(self, model: Decoder, steps: float) -> None:
        self.source, self.steps = model, steps
        self.model = copy.deepcopy(model) if steps > 1 else model

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.model is self.source:
            return
        # Early on, average over a fifth of the steps so far, so that the initial weights fade.
        decay = 1 - 1 / min(self.steps, 1 + step / 5)
        get_ema_multi_avg_fn(decay)([*self.model.parameters()], [*self.source.parameters()], None)
        for buffer, current in zip(self.model.buffers(), self.source.buffers(), strict=True):
            buffer.copy_(current)
