"""The operations that every recurrent model repeats, each in a plain and a fast form."""

from typing import Any

import torch
from torch import Tensor

from attncap.models.ops.switch import is_plain, stays_plain
from attncap.models.ops.tokens import Groups

# The largest temporary, in elements, that fits in a CPU's cache.
CACHED_ELEMENTS = 2**20
CACHED_LOGITS = 2**17  # several temporaries of this size are alive at once

_sigmoid_backward = torch.ops.aten.sigmoid_backward.default
_tanh_backward = torch.ops.aten.tanh_backward.default


def precise(x: Tensor) -> Tensor:
    """In fp32, or float64 if it is that already."""
    return x.float() if x.element_size() < 4 else x


def lstm(from_input: Tensor, from_state: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """New (h, c) from the gates' two summands, [n, 4H] each, in `nn.LSTMCell`'s order."""
    if c.is_cuda and not is_plain():
        c = precise(c)
        with torch.autocast("cuda", enabled=False):
            gates = from_input.to(c.dtype), from_state.to(c.dtype)
            h, c, _ = torch.ops.aten._thnn_fused_lstm_cell(*gates, c)
        return h, c
    if not stays_plain(c, 16 * c.numel()):
        return _LstmCell.apply(from_input, from_state, c)
    i, f, g, o = precise(from_input + from_state).chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


class _LstmCell(torch.autograd.Function):
    """One sigmoid serves all four gates: tanh(x) = 2 sigmoid(2x) - 1, and sigmoid is faster."""

    @staticmethod
    def forward(ctx: Any, from_input: Tensor, from_state: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        gates = precise(from_input + from_state)
        i, f, s, o = gates.chunk(4, dim=1)
        s.add_(s)
        gates.sigmoid_()
        new_c = torch.addcmul(f * c, i, s, value=2).sub_(i)
        tanh = torch.add(new_c, new_c).sigmoid_()
        tanh.add_(tanh).sub_(1)
        ctx.save_for_backward(gates, c, tanh)
        return o * tanh, new_c

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        (gates, c, tanh), (grad_h, grad_c) = ctx.saved_tensors, gradients
        i, f, s, o = gates.chunk(4, dim=1)
        grad_c = _tanh_backward(grad_h, tanh).mul_(o).add_(grad_c)
        grad_i = torch.addcmul(-grad_c, grad_c, s, value=2)
        parts = torch.cat([grad_i, grad_c * c, (grad_c * i).mul_(4), grad_h * tanh], 1)
        grad_gates = _sigmoid_backward(parts, gates)
        return grad_gates, grad_gates, grad_c.mul_(f)


def additive_scores(keys: Tensor, queries: Tensor, w: Tensor, images: Groups) -> Tensor:
    """w . tanh(key + query), [n, S], for keys [B, S, A] and each image's queries [n, A]."""
    if keys.is_cuda and images.index is None and not is_plain():
        return precise(
            images.unpad(torch.tanh(keys[:, None] + images.pad(queries)[:, :, None]) @ w)
        )
    if keys.is_cuda or stays_plain(keys, len(queries) * keys.shape[1:].numel()):
        return precise(torch.tanh(images.broadcast(keys) + queries[:, None]) @ w)
    if images.index is None and not torch.is_grad_enabled():
        return _scores_in_cache(keys, images.pad(queries), w).flatten(0, 1)
    return _AdditiveScores.apply(keys, queries.to(keys.dtype), w, images.owners)


def _finish_scores(doubled: Tensor, w: Tensor) -> Tensor:
    """w . tanh(x) = 2 w . sigmoid(2x) - sum(w). The argument is left holding that sigmoid."""
    sigmoid, w = doubled.sigmoid_(), w.to(doubled.dtype)
    if sigmoid.element_size() < 4:  # with so few bits, the two terms must cancel before the sum
        return 2 * precise((sigmoid - 0.5) @ w)
    return torch.add(-w.sum(), sigmoid @ w, alpha=2)


def _scores_in_cache(keys: Tensor, queries: Tensor, w: Tensor) -> Tensor:
    at_once = max(1, CACHED_ELEMENTS // (keys[0].numel() * queries.shape[1]))
    chunks = zip(keys.split(at_once), (2 * queries).split(at_once), strict=True)
    return torch.cat([_finish_scores(q[:, :, None].add(k[:, None], alpha=2), w) for k, q in chunks])


class _AdditiveScores(torch.autograd.Function):
    """Keeps one [n, S, A] tensor for both directions, where autograd would make five."""

    @staticmethod
    def forward(ctx: Any, keys: Tensor, queries: Tensor, w: Tensor, owners: Tensor) -> Tensor:
        sigmoid = keys.index_select(0, owners)
        scores = _finish_scores(torch.add(2 * queries[:, None], sigmoid, alpha=2, out=sigmoid), w)
        ctx.save_for_backward(sigmoid, w, owners)
        ctx.images = len(keys)
        return scores

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        sigmoid, w, owners = ctx.saved_tensors
        gradient = gradients[0].to(sigmoid.dtype)
        grad_w = 2 * (gradient.reshape(1, -1) @ sigmoid.flatten(0, 1))[0] - gradient.sum()
        # w is the same for every item, so it multiplies the sums.
        slope = _sigmoid_backward(gradient[:, :, None], sigmoid)
        grad_keys = slope.new_zeros(ctx.images, *slope.shape[1:])
        grad_keys.flatten(1).index_add_(0, owners, slope.flatten(1))
        scale = 4 * w.to(slope.dtype)
        return grad_keys.mul_(scale), slope.sum(1).mul_(scale), grad_w, None


def weighted_sum(weights: Tensor, values: Tensor, images: Groups) -> Tensor:
    """sum_i weights_i values_i, [n, D], for weights [n, S] and each image's values [B, S, D]."""
    if stays_plain(values, weights.numel() * values.shape[2]):
        return (weights[:, :, None] * images.broadcast(values)).sum(1)
    return images.unpad(images.pad(weights.to(values.dtype)) @ values)


def token_losses(logits: Tensor, targets: Tensor, smoothing: float = 0) -> tuple[Tensor, Tensor]:
    """Each token's smoothed cross-entropy, and its log-likelihood without a gradient."""
    if stays_plain(logits, logits.numel()):
        logits = precise(logits)
        losses = torch.nn.functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=smoothing
        )
        return losses, logits.detach().log_softmax(1).gather(1, targets[:, None])[:, 0]
    return _TokenLosses.apply(logits, targets, smoothing)


class _TokenLosses(torch.autograd.Function):
    """The gradient is the softmax minus the target. Rows go through in blocks that stay cached."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, ...]:
        ctx.rows = len(logits) if logits.is_cuda else max(1, CACHED_LOGITS // logits.shape[1])
        likelihoods, means = [], []
        for block, words in zip(logits.split(ctx.rows), targets.split(ctx.rows), strict=True):
            log_p = precise(block).log_softmax(1)
            likelihoods.append(log_p.gather(1, words[:, None])[:, 0])
            means.append(log_p.mean(1) if smoothing else torch.zeros_like(likelihoods[-1]))
        likelihood = torch.cat(likelihoods)
        ctx.save_for_backward(logits, targets)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(likelihood)
        return -(1 - smoothing) * likelihood - smoothing * torch.cat(means), likelihood

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        logits, targets = ctx.saved_tensors
        result, smoothing = logits.new_empty(logits.shape), ctx.smoothing
        parts = (whole.split(ctx.rows) for whole in (logits, targets, gradients[0], result))
        for block, words, gradient, out in zip(*parts, strict=True):
            error = precise(block).softmax(1)
            if smoothing:
                error -= smoothing / error.shape[1]
            error.scatter_add_(1, words[:, None], error.new_full((len(error), 1), smoothing - 1))
            out.copy_(error.mul_(gradient[:, None]))
        return result, None, None


class Dropout(torch.nn.Dropout):
    """Random numbers are slow on a CPU, so each 64-bit one masks four values."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p or input.is_cuda or is_plain():
            return super().forward(input)
        numbers = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        draws = numbers.view(torch.int16)[: input.numel()].view(input.shape).float()
        return input * draws.ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped)).to(input.dtype)
