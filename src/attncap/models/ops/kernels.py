"""The operations that every recurrent model repeats, each in a plain and a fast form."""

from typing import Any

import torch
from torch import Tensor

from attncap.models.ops.switch import is_plain
from attncap.models.ops.tokens import Groups

# Elements of a temporary that still stays in a CPU's cache.
CACHED_ELEMENTS = 2**20


def precise(x: Tensor) -> Tensor:
    """In fp32, or float64 if it is that already."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def lstm(from_input: Tensor, from_state: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """New (h, c) from two shares of the gates, [n, 4H] each, in `nn.LSTMCell`'s order."""
    if c.is_cuda and not is_plain():
        c = precise(c)
        with torch.autocast("cuda", enabled=False):
            gates = from_input.to(c.dtype), from_state.to(c.dtype)
            h, c, _ = torch.ops.aten._thnn_fused_lstm_cell(*gates, c)
        return h, c
    i, f, g, o = precise(from_input + from_state).chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def additive_scores(keys: Tensor, queries: Tensor, w: Tensor, images: Groups) -> Tensor:
    """w . tanh(key + query), [n, S], for keys [B, S, A] and each image's queries [n, A]."""
    if keys.is_cuda and images.index is None and not is_plain():
        return precise(
            images.unpad(torch.tanh(keys[:, None] + images.pad(queries)[:, :, None]) @ w)
        )
    if is_plain() or keys.is_cuda:
        return precise(torch.tanh(images.broadcast(keys) + queries[:, None]) @ w)
    if images.index is None and not torch.is_grad_enabled():
        return _scores_in_cache(keys, images.pad(queries), w).flatten(0, 1)
    owners = images.broadcast(torch.arange(images.count))
    return _AdditiveScores.apply(keys, queries.to(keys.dtype), w, owners)


def _finish_scores(sums: Tensor, w: Tensor) -> Tensor:
    # tanh(x) = 2 sigmoid(2x) - 1, and a CPU's sigmoid is several times faster than its tanh.
    tanh = sums.mul_(2).sigmoid_().sub_(0.5)
    return 2 * precise(tanh @ w.to(sums.dtype))


def _scores_in_cache(keys: Tensor, queries: Tensor, w: Tensor) -> Tensor:
    at_once = max(1, CACHED_ELEMENTS // (keys[0].numel() * queries.shape[1]))
    chunks = zip(keys.split(at_once), queries.split(at_once), strict=True)
    return torch.cat([_finish_scores(k[:, None] + q[:, :, None], w) for k, q in chunks])


class _AdditiveScores(torch.autograd.Function):
    """Keeps one [n, S, A] tensor for both directions, where autograd would make five."""

    @staticmethod
    def forward(ctx: Any, keys: Tensor, queries: Tensor, w: Tensor, owners: Tensor) -> Tensor:
        half_tanh = keys.index_select(0, owners).add_(queries[:, None])
        scores = _finish_scores(half_tanh, w)
        ctx.save_for_backward(half_tanh, w, owners)
        ctx.images = len(keys)
        return scores

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        half_tanh, w, owners = ctx.saved_tensors
        gradient = gradients[0].to(half_tanh.dtype)
        for_w = 2 * (gradient.flatten()[None] @ half_tanh.flatten(0, 1))[0]
        # (1 - tanh^2) * gradient; w is the same for every item, so it multiplies the sums.
        slope = (half_tanh * half_tanh).sub_(0.25).mul_(-4 * gradient[:, :, None])
        for_keys = slope.new_zeros(ctx.images, *slope.shape[1:]).index_add_(0, owners, slope)
        scale = w.to(slope.dtype)
        return for_keys.mul_(scale), slope.sum(1).mul_(scale), for_w, None


def weighted_sum(weights: Tensor, values: Tensor, images: Groups) -> Tensor:
    """sum_i weights_i values_i, [n, D], for weights [n, S] and each image's values [B, S, D]."""
    if is_plain():
        return (weights[:, :, None] * images.broadcast(values)).sum(1)
    return images.unpad(images.pad(weights.to(values.dtype)) @ values)


def token_losses(logits: Tensor, targets: Tensor, smoothing: float = 0) -> tuple[Tensor, Tensor]:
    """Each token's smoothed cross-entropy, and its log-likelihood without a gradient."""
    if is_plain():
        logits = precise(logits)
        losses = torch.nn.functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=smoothing
        )
        return losses, logits.detach().log_softmax(1).gather(1, targets[:, None])[:, 0]
    return _TokenLosses.apply(logits, targets, smoothing)


class _TokenLosses(torch.autograd.Function):
    """The gradient is the softmax minus the target, so it needs no other [P, V] tensor."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, ...]:
        log_p = precise(logits).log_softmax(1)
        likelihood = log_p.gather(1, targets[:, None])[:, 0]
        losses = -(1 - smoothing) * likelihood
        if smoothing:
            losses -= smoothing * log_p.mean(1)
        ctx.save_for_backward(log_p, targets)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(likelihood)
        return losses, likelihood

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        log_p, targets = ctx.saved_tensors
        error = log_p.softmax(1)
        if ctx.smoothing:
            error -= ctx.smoothing / error.shape[1]
        error.scatter_add_(1, targets[:, None], error.new_full((len(error), 1), ctx.smoothing - 1))
        return error.mul_(gradients[0][:, None]), None, None
