"""A linear layer that suits a time loop.

Autograd would build a weight-sized gradient at every step and add them up. Here each step only
records its input and its output's gradient, and one large product at the end gives the sum. On a
CPU a large weight is packed for oneDNN once in each direction, where MKL repacks it for every call.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from attncap.models.ops.switch import is_plain, stays_plain
from attncap.util.runtime import has_onednn, mkl_wastes_avx512

HAS_ONEDNN = has_onednn()
# MKL is faster below ONEDNN_FROM weights (docs/performance.md). Where only oneDNN uses AVX-512, it
# wins at smaller sizes, and even without packed weights.
ONEDNN_IS_WIDER = mkl_wastes_avx512()
ONEDNN_FROM = 2**14 if ONEDNN_IS_WIDER else 2**18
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
        if self.weight.is_cuda or self.weight.numel() < ONEDNN_FROM:
            return super().forward(input)
        return self._product(in_loop=False)(input)

    def in_loop(self) -> Product:
        """This layer, for one pass through a time loop."""
        return self._product(in_loop=True)

    def _product(self, in_loop: bool) -> Product:
        size = self.weight.numel()
        if is_plain() or (size < ONEDNN_FROM and stays_plain(self.weight, size)):
            return super().forward
        if (prepared := _fixed.get()) is not None and not torch.is_grad_enabled():
            if self not in prepared:
                prepared[self] = _Weights(self, pack=True).forward
            return prepared[self]
        weights = _Weights(self, pack=in_loop)
        if not torch.is_grad_enabled():
            return weights.forward
        link = _SumOverCalls.apply(self.weight, self.bias, weights)
        return partial(weights.recorded, link)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)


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
        self.pack = pack and self.onednn
        self.packed = _packed(self.weight) if self.pack else self.weight
        self.calls: list[tuple[Tensor, Tensor]] = []

    def forward(self, x: Tensor) -> Tensor:
        linear = _onednn if self.onednn else nn.functional.linear
        return linear(x if x.dtype == self.dtype else x.to(self.dtype), self.packed, self.bias)

    @cached_property
    def transposed(self) -> Tensor:
        return _packed(self.weight.t())

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return (
            _onednn(gradient, self.transposed) if self.pack else self.matmul(gradient, self.weight)
        )

    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        return _onednn(left, right.t()) if self.onednn and ONEDNN_IS_WIDER else left @ right

    def recorded(self, link: Tensor, x: Tensor) -> Tensor:
        if self.pack and self.bias is None and not x.requires_grad and not x.any():
            return x.new_zeros(*x.shape[:-1], len(self.weight))  # the state before the first word
        return _OneCall.apply(x if x.dtype == self.dtype else x.to(self.dtype), link, self)


class _OneCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, link: Tensor, weights: _Weights) -> Tensor:
        ctx.save_for_backward(x)
        ctx.weights = weights
        return weights.forward(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None]:
        (x,), (gradient,), weights = ctx.saved_tensors, gradients, ctx.weights
        weights.calls.append((x, gradient))
        return weights.input_gradient(gradient) if ctx.needs_input_grad[0] else None, None, None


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
        x, gradient = x.detach().flatten(0, -2), gradient.flatten(0, -2)
        bias_gradient = None if weights.bias is None else gradient.sum(0)
        return weights.matmul(gradient.t(), x), bias_gradient, None
