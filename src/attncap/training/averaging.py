"""A moving average of the weights. It is what is validated and kept, as it varies less."""

import copy

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from attncap.models.decoder import Decoder


class Average:
    """Not `AveragedModel`, which waits for the GPU at every step to read its own count."""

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
