"""Linear layers in 8-bit integers, for CPUs that multiply those faster than floats."""

import torch
from torch import Tensor, nn

from attncap.util import runtime


class Int8Linear(nn.Module):
    """Each output and each token has its own scale, so a photo's batch does not matter."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # some networks read these
        integers, scales = _quantise(linear.weight.detach())
        self.integers, self.scales = integers.t().contiguous(), scales.flatten()

    def forward(self, x: Tensor) -> Tensor:
        integers, scales = _quantise(x.flatten(0, -2))
        y = torch._int_mm(integers, self.integers).float().mul_(scales)
        if self.bias is None:
            y.mul_(self.scales)
        else:
            torch.addcmul(self.bias, y, self.scales, out=y)
        return y.unflatten(0, x.shape[:-1])


def _quantise(rows: Tensor) -> tuple[Tensor, Tensor]:
    peaks = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = peaks.clamp_(min=1e-12) / 127
    return (rows * scales.reciprocal()).round_().to(torch.int8), scales


def is_fast(device: torch.device) -> bool:
    """Without VNNI, torch multiplies integers in a plain loop."""
    return device.type == "cpu" and "avx512_vnni" in runtime.avx512_flags()


def quantise_linears(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, Int8Linear(child))
