"""A linear layer that suits a time loop.

Autograd would build a weight-sized gradient at every step and add them up. Here each step only
records its input and its output's gradient, and one large product at the end gives the sum. On a
CPU the products go to oneDNN with the weight packed once, since the default BLAS repacks it for
every call and leaves AVX-512 unused on some processors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from attncap.models.ops.switch import is_plain

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
)
# Below this many weights, setting a oneDNN kernel up costs more than it saves.
ONEDNN_FROM = 2**14
TYPICAL_ROWS = 100

Product = Callable[[Tensor], Tensor]
_fixed: ContextVar[dict[nn.Module, Product] | None] = ContextVar("fixed", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Promise that no weight changes in this block, so that each is prepared only once."""
    token = _fixed.set({} if _fixed.get() is None else _fixed.get())
    try:
        with torch.no_grad():
            yield
    finally:
        _fixed.reset(token)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if self.weight.is_cuda:
            return super().forward(input)
        return self._product(often=False)(input)

    def in_loop(self) -> Product:
        """This layer, for one pass through a time loop."""
        return self._product(often=True)

    def _product(self, often: bool) -> Product:
        if is_plain():
            return super().forward
        if (prepared := _fixed.get()) is not None and not torch.is_grad_enabled():
            if self not in prepared:
                prepared[self] = _Weights(self, pack=True).forward
            return prepared[self]
        weights = _Weights(self, pack=often)
        if not torch.is_grad_enabled():
            return weights.forward
        link = _SumOverCalls.apply(self.weight, self.bias, weights)
        return lambda x: _OneCall.apply(x.to(weights.dtype), link, weights)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Weights:
    """A layer's weights in the working precision, and the calls that wait for their gradient."""

    def __init__(self, layer: nn.Linear, pack: bool) -> None:
        device = layer.weight.device.type
        mixed = torch.is_autocast_enabled(device)
        self.dtype = torch.get_autocast_dtype(device) if mixed else layer.weight.dtype
        self.weight = layer.weight.detach().to(self.dtype)
        self.bias = None if layer.bias is None else layer.bias.detach().to(self.dtype)
        # PyTorch already sends bfloat16 to oneDNN.
        self.onednn = (
            HAS_ONEDNN
            and device == "cpu"
            and self.dtype == torch.float32
            and self.weight.numel() >= ONEDNN_FROM
        )
        self.packed = self.weight
        if self.onednn and pack:
            self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, TYPICAL_ROWS)
        self.calls: list[tuple[Tensor, Tensor]] = []

    def forward(self, x: Tensor) -> Tensor:
        linear = _onednn if self.onednn else nn.functional.linear
        return linear(x.to(self.dtype), self.packed, self.bias)

    def times(self, left: Tensor, right: Tensor) -> Tensor:
        return _onednn(left, right.t()) if self.onednn else left @ right


class _OneCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, link: Tensor, weights: _Weights) -> Tensor:
        ctx.save_for_backward(x)
        ctx.weights = weights
        return weights.forward(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None]:
        (x,), weights = ctx.saved_tensors, ctx.weights
        gradient = gradients[0].reshape(-1, gradients[0].shape[-1])
        weights.calls.append((x.detach().reshape(-1, x.shape[-1]), gradient))
        if not ctx.needs_input_grad[0]:
            return None, None, None
        return weights.times(gradient, weights.weight).view(x.shape), None, None


class _SumOverCalls(torch.autograd.Function):
    """Every call depends on this node's output, so autograd reaches it after all of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, weights: _Weights) -> Tensor:
        ctx.weights = weights
        ctx.set_materialize_grads(False)
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, Tensor | None, None]:
        weights = ctx.weights
        calls, weights.calls = weights.calls, []
        x, gradient = calls[0] if len(calls) == 1 else map(torch.cat, zip(*calls, strict=True))
        bias_gradient = None if weights.bias is None else gradient.sum(0)
        return weights.times(gradient.t(), x), bias_gradient, None
