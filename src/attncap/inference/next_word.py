"""Rules for a caption's next word: which are banned, and how one is drawn from the rest."""

import torch
from torch import Tensor

from attncap.config.training import DecodingSettings
from attncap.data.vocabulary import PAD


def without_repeats(log_p: Tensor, so_far: Tensor, n: int) -> Tensor:
    """Ban each word that would end an n-gram which its row of `so_far` [rows, T] already holds."""
    length = so_far.shape[1]
    if not 0 < n <= length:
        return log_p
    grams = so_far.unfold(1, n, 1)
    begins_alike = (grams[:, :, :-1] == so_far[:, None, length - n + 1 :]).all(2)
    return log_p.scatter(1, grams[:, :, -1].masked_fill(~begins_alike, PAD), -torch.inf)


def sampling_weights(log_p: Tensor, settings: DecodingSettings) -> Tensor:
    """The temperature, then top-k (Fan et al.), then top-p (Holtzman et al.). Rows sum to <= 1."""
    scores = log_p / min(max(settings.temperature or 1, 1e-20), 1e20)  # or fp32 would overflow
    if settings.top_k and settings.top_k < scores.shape[1]:
        top, words = scores.topk(settings.top_k)
        scores = torch.full_like(scores, -torch.inf).scatter(1, words, top)
    p = scores.softmax(1)
    if settings.top_p and settings.top_p < 1:
        ranked, words = p.sort(dim=1, descending=True, stable=True)
        beyond = ranked.cumsum(1)[:, :-1] >= settings.top_p
        p = p.scatter(1, words[:, 1:], ranked[:, 1:].masked_fill(beyond, 0))
    return p


def draw(weights: Tensor, uniform: Tensor) -> Tensor:
    """A column of each row, from one number [rows, 1]. `multinomial` draws one for every word."""
    cumulative = weights.cumsum(1)
    drawn = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)[:, 0]
    return drawn.clamp(max=weights.shape[1] - 1)
