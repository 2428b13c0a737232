"""Beam search and sampling, batched over images, for one model or an ensemble of any models."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from attncap.config.training import DecodingSettings
from attncap.data.tokeniser import training_tokens
from attncap.data.vocabulary import END, PAD, START, UNKNOWN, Vocabulary
from attncap.errors import ConfigError
from attncap.metrics.ngrams import NgramIndex, flatten
from attncap.models.decoder import Decoder, Features, Memory
from attncap.models.ops import Tensors, Tokens, fixed_weights
from attncap.util.text import some


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # with END, unless the caption reached the length limit
    score: float  # log-probability, divided by length ** length_normalisation
    # Of each id under the model, before any temperature or ban.
    log_probabilities: list[float] = field(default_factory=list, compare=False)


class _Decoding:
    """The models' memories and states while captions grow. Members' probabilities are averaged."""

    def __init__(self, models: Sequence[Decoder], memories: list[Memory], k: int) -> None:
        self.models, self.memories = models, memories
        self.states = [m.start(memory, k) for m, memory in zip(models, self.memories, strict=True)]
        first = next(iter(memories[0].values()))
        self.images, self.device = len(first), first.device
        # Finished images leave the batch. On a GPU they stay, as finding them needs a sync.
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


def prefix_ids(settings: DecodingSettings, vocabulary: Vocabulary) -> list[int]:
    """The settings' prefix, tokenised as the model's training captions were."""
    if not settings.prefix:
        return []
    words = training_tokens(settings.prefix, vocabulary.tokens).split()
    if unknown := [word for word in words if UNKNOWN in vocabulary.encode([word])]:
        raise ConfigError(f"prefix: the model's vocabulary lacks {some(map(repr, unknown))}")
    if not (ids := vocabulary.encode(words)):
        raise ConfigError(f"prefix: {settings.prefix!r} holds no words")
    if len(ids) >= settings.limit:
        raise ConfigError(
            f"prefix: its {len(ids)} tokens leave no room within max_length, {settings.limit}"
        )
    return ids


def search(
    models: Sequence[Decoder],
    features: Sequence[Features],
    settings: DecodingSettings,
    n_best: int = 1,
    prefix: Sequence[int] = (),
) -> list[list[Hypothesis]]:
    """Each image's captions by whichever method the settings name, best first.

    `prefix` comes from `prefix_ids`. It counts in a caption's length and in its score.
    """
    if not settings.samples:
        return beam_search(models, features, settings, n_best, prefix)
    found = []
    for drawn in _sample_captions(models, features, settings, settings.consensus or n_best, prefix):
        if settings.consensus:
            order = np.argsort(-agreement([hypothesis.ids for hypothesis in drawn]), kind="stable")
            distinct = {tuple(drawn[index].ids): drawn[index] for index in order}
            found.append(list(distinct.values())[:n_best])
        else:
            found.append(sorted(drawn, key=lambda hypothesis: -hypothesis.score))
    return found


@fixed_weights()
def beam_search(
    models: Sequence[Decoder],
    features: Sequence[Features],
    settings: DecodingSettings,
    n_best: int = 1,
    prefix: Sequence[int] = (),
) -> list[list[Hypothesis]]:
    """Each image's best captions, best first. `features` holds one batch for each model.

    A step keeps the `beam` likeliest continuations, and sets aside those that end. An image is done
    when no growing caption can still enter its n best, so stopping early changes no result.
    """
    decoding = _Decoding(
        models, [m.encode(batch) for m, batch in zip(models, features, strict=True)], k=1
    )
    limit, power, device = settings.limit, settings.length_normalisation, decoding.device
    active = torch.arange(decoding.images, device=device)
    best_scores = torch.full((decoding.images, n_best), -torch.inf, device=device)
    best_ids = torch.full((decoding.images, n_best, limit), PAD, device=device)
    scores = torch.zeros(decoding.images, 1, device=device)  # [active, beams]
    ids = torch.full((decoding.images, 1, limit), PAD, device=device)
    steps, best_steps = (torch.zeros(t.shape, device=device) for t in (ids, best_ids))
    words = torch.full_like(active, START)

    for length in range(1, limit + 1):
        log_p = decoding.log_probabilities(words.flatten())
        so_far = ids.flatten(0, 1)[:, : length - 1]
        allowed, first_allowed = _allowed_next(log_p, so_far, settings, prefix)
        images, beams = scores.shape
        choices = min(settings.beam, allowed.shape[1])
        top_log_p, top_words = allowed.topk(choices)
        candidates = (scores.reshape(-1, 1) + top_log_p).view(images, -1)
        scores, chosen = candidates.topk(min(settings.beam, beams * choices))
        parents = chosen // choices
        words = top_words.view(images, -1).gather(1, chosen) + first_allowed
        ids, steps = _take(ids, parents), _take(steps, parents)
        ids[:, :, length - 1] = words
        steps[:, :, length - 1] = top_log_p.view(images, -1).gather(1, chosen)

        ends = (words == END) | (length == limit)
        final = (scores / length**power).masked_fill(~ends, -torch.inf)
        kept_scores, kept = torch.cat([best_scores[active], final], 1).topk(n_best)
        best_ids[active] = _take(torch.cat([best_ids[active], ids], 1), kept)
        best_steps[active] = _take(torch.cat([best_steps[active], steps], 1), kept)
        best_scores[active] = kept_scores
        scores = scores.masked_fill(ends, -torch.inf)
        if length == limit:
            break

        rows = parents + beams * torch.arange(images, device=device)[:, None]
        if decoding.shrinks:
            (unfinished,) = torch.where(scores.amax(1) / limit**power > kept_scores[:, -1])
            if len(unfinished) == 0:
                break
            if len(unfinished) < images:
                decoding.keep_images(unfinished)
                active, scores, ids, steps, words, rows = (
                    tensor[unfinished] for tensor in (active, scores, ids, steps, words, rows)
                )
        decoding.keep_rows(rows.flatten())

    return _hypotheses(best_ids, best_scores, best_steps)


def _allowed_next(
    log_p: Tensor, so_far: Tensor, settings: DecodingSettings, prefix: Sequence[int]
) -> tuple[Tensor, int]:
    """The columns of `log_p` that may follow `so_far` [rows, T], and the id of the first."""
    length = so_far.shape[1]
    if length < len(prefix):
        return log_p[:, prefix[length], None], prefix[length]
    may_end = length > len(prefix) and length >= (settings.min_length or 0)
    first = END if may_end else END + 1
    return without_repeats(log_p, so_far, settings.no_repeat_ngram)[:, first:], first


def _hypotheses(ids: Tensor, scores: Tensor, steps: Tensor) -> list[list[Hypothesis]]:
    if scores.isneginf().all(1).any():
        raise ConfigError(
            "no_repeat_ngram leaves too few words to finish a caption; raise it, or shorten "
            "min_length or the prefix"
        )

    def one(caption: list[int], score: float, log_p: list[float]) -> Hypothesis:
        length = len(caption) - caption.count(PAD)
        return Hypothesis(caption[:length], score, log_p[:length])

    return [
        [one(*fields) for fields in zip(*image, strict=True) if fields[1] > -math.inf]
        for image in zip(ids.tolist(), scores.tolist(), steps.tolist(), strict=True)
    ]


@fixed_weights()
def _sample_captions(
    models: Sequence[Decoder],
    features: Sequence[Features],
    settings: DecodingSettings,
    n: int,
    prefix: Sequence[int],
) -> list[list[Hypothesis]]:
    decoding = _Decoding(
        models, [m.encode(batch) for m, batch in zip(models, features, strict=True)], n
    )
    limit = settings.limit
    uniform = _random_numbers(features[0], settings.seed, n, limit).to(decoding.device)
    steps = torch.zeros_like(uniform)

    def choose(log_p: Tensor, so_far: Tensor, rows: Tensor) -> Tensor:
        position = so_far.shape[1]
        allowed, first_allowed = _allowed_next(log_p, so_far, settings, prefix)
        drawn = draw(sampling_weights(allowed, settings), uniform[rows, position, None])
        # Minus infinity where every word is banned, which drops that caption.
        steps[rows, position] = allowed.gather(1, drawn[:, None])[:, 0]
        return drawn + first_allowed

    ids = _grow(decoding, n, limit, choose).view(-1, n, limit)
    steps = steps.view(ids.shape).masked_fill(ids == PAD, 0)
    scores = steps.sum(2) / (ids != PAD).sum(2) ** settings.length_normalisation
    return _hypotheses(ids, scores, steps)


def _random_numbers(features: Features, seed: int, n: int, limit: int) -> Tensor:
    """[B*n, limit], seeded by each image's own features, so that its batch does not matter."""
    numbers = []
    for values in features.values.float().cpu().numpy():
        image = int.from_bytes(hashlib.sha256(values.tobytes()).digest())
        numbers.append(np.random.default_rng([seed, image]).random((n, limit), np.float32))
    return torch.from_numpy(np.concatenate(numbers))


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
    decoding.shrinks &= not static

    def choose(log_p: Tensor, *_: Tensor) -> Tensor:
        return draw(log_p[:, END:].softmax(1), torch.rand_like(log_p[:, :1])) + END

    return _grow(decoding, n, max_length, choose)


def _grow(
    decoding: _Decoding, n: int, limit: int, choose: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Tensor:
    """`choose` gets the next word's log-probabilities, the ids so far, and which rows those are."""
    active = torch.arange(decoding.images * n, device=decoding.device)
    ids = torch.full((len(active), limit), PAD, device=decoding.device)
    words = torch.full_like(active, START)
    ended = torch.zeros_like(active, dtype=torch.bool)

    for position in range(limit):
        so_far = ids[active, :position] if decoding.shrinks else ids[:, :position]
        words = choose(decoding.log_probabilities(words), so_far, active)
        ids[active, position] = words.masked_fill(ended, PAD)
        ended |= words == END
        if decoding.shrinks:
            (running,) = torch.where(~ended.view(-1, n).all(1))
            if len(running) == 0:
                break
            if len(running) < decoding.images:
                rows = (running[:, None] * n + torch.arange(n)).flatten()
                decoding.keep_images(running)
                decoding.keep_rows(rows)
                active, words, ended = active[rows], words[rows], ended[rows]
    return ids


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


def agreement(captions: Sequence[Sequence[int]]) -> np.ndarray:
    """For minimum Bayes risk decoding: each caption's CIDEr-D with all of them as its references.

    Document frequencies from a batch would let one photo's caption depend on another's. But the
    vocabulary is ordered by frequency, so by Zipf's law a word's weight is the log of its rank.
    END counts as the commonest word, so that stopping in mid-phrase loses agreement.
    """
    tokens, lengths = flatten(captions)
    ranks = np.arange(tokens.max() + 1) - END
    index = NgramIndex([captions], word_idf=np.log(ranks.clip(1)))
    return index.cider(np.zeros(len(captions), np.int64), tokens, lengths)
