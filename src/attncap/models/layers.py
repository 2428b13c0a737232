"""Layers that several families share."""

import math

import torch
from torch import Tensor, nn

from attncap.config.models import DecoderSettings
from attncap.models.decoder import Features, Memory
from attncap.models.ops import Dropout, Groups, Linear, additive_scores


class FeatureInput(nn.Module):
    """Stored features as a model reads them: normalised and projected, if the settings say so."""

    def __init__(self, settings: DecoderSettings, width: int, project_to: int | None) -> None:
        super().__init__()
        self.normalise = settings.normalise_features
        self.projection = Linear(width, project_to) if project_to else None
        self.dropout = Dropout(settings.input_dropout)
        self.width = project_to or width

    def forward(self, values: Tensor) -> Tensor:
        if values.dtype == torch.float16:
            values = values.float()
        if self.normalise:
            values = nn.functional.layer_norm(values, values.shape[-1:])
        if self.projection is not None:
            values = self.projection(values).relu()
        return self.dropout(values)


class AdditiveAttention(nn.Module):
    """score_i = w . tanh(W_key a_i + W_query h). Keys are projected once for each image."""

    def __init__(self, width: int, query_size: int, size: int) -> None:
        super().__init__()
        self.W_key = Linear(width, size)
        self.W_query = Linear(query_size, size, bias=False)
        self.w = nn.Linear(size, 1, bias=False)

    def scores(self, query: Tensor, memory: Memory, images: Groups) -> Tensor:
        """[n, S], for queries that `W_query` has projected. Padding scores minus infinity."""
        scores = additive_scores(memory["keys"], query, self.w.weight[0], images)
        if "padding" in memory:
            scores = scores.masked_fill(images.broadcast(memory["padding"]), -torch.inf)
        return scores

    def score_one(self, key: Tensor, query: Tensor) -> Tensor:
        """[n, 1], for a slot that differs for each caption."""
        return self.w(torch.tanh(key + query))


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """softmax(q k / sqrt(d)) v for [groups, heads, length, d] tensors, and its weights.

    `mask` is true where a query may not attend.
    """
    scores = (q / math.sqrt(q.shape[-1])) @ k.transpose(2, 3)
    if mask is not None:
        scores = scores.masked_fill(mask, -torch.inf)
    alpha = scores.softmax(3, dtype=torch.promote_types(scores.dtype, torch.float32))
    return (alpha.to(v.dtype) @ v).transpose(1, 2).flatten(2), alpha.transpose(1, 2)


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """[groups, length, parts * size] -> parts of [groups, heads, length, d]."""
    return x.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


def real_values(features: Features) -> Tensor:
    """Padding may hold anything, and even a weight of zero would not remove a NaN."""
    if features.mask is None:
        return features.values
    return features.values.masked_fill(~features.mask[:, :, None], 0)


def padding(features: Features) -> Memory:
    return {} if features.mask is None else {"padding": ~features.mask}


def mean_of_slots(values: Tensor, mask: Tensor | None) -> Tensor:
    dtype = torch.promote_types(values.dtype, torch.float32)
    if mask is None:
        return values.mean(1, dtype=dtype)
    return (values * mask[:, :, None]).sum(1, dtype=dtype) / mask.sum(1, keepdim=True)


def zero_state(like: Tensor, rows: int, size: int, *names: str) -> dict[str, Tensor]:
    dtype = torch.promote_types(like.dtype, torch.float32)
    return {name: like.new_zeros(rows, size, dtype=dtype) for name in names}
