"""Beam search and sampling, batched over images, for one model or an ensemble of any models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from attncap.config.training import DecodingSettings
from attncap.data.vocabulary import END, PAD, START
from attncap.models.decoder import Decoder, Features, Memory
from attncap.models.ops import Tensors, Tokens, fixed_weights


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # with END, unless the caption reached the length limit
    score: float  # log-probability, divided by length ** length_normalisation


class _Decoding:
    """The models' memories and states while captions grow. Members' probabilities are averaged."""

    def __init__(self, models: Sequence[Decoder], memories: list[Memory], k: int) -> None:
        self.models, self.memories = models, memories
        self.states = [m.start(memory, k) for m, memory in zip(models, self.memories, strict=True)]
        first = next(iter(memories[0].values()))
        self.images, self.device = len(first), first.device
        # Finished images leave the batch. Asking which are would stall a GPU, so there they stay.
        self.shrinks = self.device.type == "cpu"

    def log_probabilities(self, last_words: Tensor) -> Tensor:
        tokens, members = Tokens.step(last_words, self.images), []
        for index, model in enumerate(self.models):
            output, self.states[index] = model(tokens, self.memories[index], self.states[index])
            members.append(output.logits.float().log_softmax(1))
        if len(members) == 1:
            return members[0]
        return torch.stack(members).logsumexp(0) - math.log(len(members))

    def keep_rows(self, rows: Tensor) -> None:
        self.states = [_select(state, rows) for state in self.states]

    def keep_images(self, images: Tensor) -> None:
        self.memories = [_select(memory, images) for memory in self.memories]
        self.images = len(images)


def _select(tensors: Tensors, index: Tensor) -> Tensors:
    return {name: tensor.index_select(0, index) for name, tensor in tensors.items()}


def _take(table: Tensor, columns: Tensor) -> Tensor:
    """[B, n, T] rows of captions, chosen by [B, m] indices."""
    return table.take_along_dim(columns[:, :, None], dim=1)


@fixed_weights()
def beam_search(
    models: Sequence[Decoder],
    features: Sequence[Features],
    settings: DecodingSettings,
    n_best: int = 1,
) -> list[list[Hypothesis]]:
    """Each image's best captions, best first. `features` holds one batch for each model.

    A step keeps the `beam` likeliest continuations, and sets aside those that end. An image is done
    when no growing caption can still enter its n best, so stopping early changes no result.
    """
    decoding = _Decoding(
        models, [m.encode(own) for m, own in zip(models, features, strict=True)], k=1
    )
    limit, power, device = settings.max_length, settings.length_normalisation, decoding.device
    active = torch.arange(decoding.images, device=device)
    best_scores = torch.full((decoding.images, n_best), -torch.inf, device=device)
    best_ids = torch.full((decoding.images, n_best, limit), PAD, device=device)
    scores = torch.zeros(decoding.images, 1, device=device)  # [active, beams]
    ids = torch.full((decoding.images, 1, limit), PAD, device=device)
    words = torch.full_like(active, START)

    for length in range(1, limit + 1):
        log_p = decoding.log_probabilities(words.flatten())
        first_allowed = END + 1 if length == 1 else END
        images, beams = scores.shape
        choices = min(settings.beam, log_p.shape[1] - first_allowed)
        top_log_p, top_words = log_p[:, first_allowed:].topk(choices)
        candidates = (scores.reshape(-1, 1) + top_log_p).view(images, -1)
        scores, chosen = candidates.topk(min(settings.beam, beams * choices))
        parents = chosen // choices
        words = top_words.view(images, -1).gather(1, chosen) + first_allowed
        ids = _take(ids, parents)
        ids[:, :, length - 1] = words

        ends = (words == END) | (length == limit)
        final = (scores / length**power).masked_fill(~ends, -torch.inf)
        kept_scores, kept = torch.cat([best_scores[active], final], 1).topk(n_best)
        best_ids[active] = _take(torch.cat([best_ids[active], ids], 1), kept)
        best_scores[active] = kept_scores
        scores = scores.masked_fill(ends, -torch.inf)
        if length == limit:
            break

        rows = parents + beams * torch.arange(images, device=device)[:, None]
        if decoding.shrinks:
            (hopeful,) = torch.where(scores.amax(1) / limit**power > kept_scores[:, -1])
            if len(hopeful) == 0:
                break
            if len(hopeful) < images:
                decoding.keep_images(hopeful)
                active, scores, ids, words, rows = (
                    tensor[hopeful] for tensor in (active, scores, ids, words, rows)
                )
        decoding.keep_rows(rows.flatten())

    return [
        [
            Hypothesis([word for word in caption if word != PAD], score)
            for caption, score in zip(captions, own_scores, strict=True)
            if score > -math.inf
        ]
        for captions, own_scores in zip(best_ids.tolist(), best_scores.tolist(), strict=True)
    ]


@fixed_weights()
def sample(
    model: Decoder, features: Features | Memory, n: int, max_length: int, static: bool = False
) -> Tensor:
    """[B*n, max_length] ids drawn from the model, over END and the words; PAD follows END.

    With `static`, every batch of one size runs the same operations.
    """
    decoding = _Decoding(
        [model], [model.encode(features) if isinstance(features, Features) else features], k=n
    )
    active = torch.arange(decoding.images * n, device=decoding.device)
    ids = torch.full((len(active), max_length), PAD, device=decoding.device)
    words = torch.full_like(active, START)
    ended = torch.zeros_like(active, dtype=torch.bool)

    for position in range(max_length):
        # One uniform number for each caption, where `multinomial` draws one for every word.
        cumulative = decoding.log_probabilities(words)[:, END:].softmax(1).cumsum(1)
        point = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, point, right=True)[:, 0]
        words = drawn.clamp(max=cumulative.shape[1] - 1) + END
        ids[active, position] = words.masked_fill(ended, PAD)
        ended |= words == END
        if decoding.shrinks and not static:
            (running,) = torch.where(~ended.view(-1, n).all(1))
            if len(running) == 0:
                break
            if len(running) < decoding.images:
                rows = (running[:, None] * n + torch.arange(n)).flatten()
                decoding.keep_images(running)
                decoding.keep_rows(rows)
                active, words, ended = active[rows], words[rows], ended[rows]
    return ids
