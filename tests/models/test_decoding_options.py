"""Sampling, consensus, and constraints on a caption, each against a plain transcription."""

import itertools
import math
import random
from collections import Counter

import pytest
import torch
import toy

from attncap.config.data import TokenSettings
from attncap.config.models import Shape
from attncap.config.training import DecodingSettings
from attncap.data.vocabulary import END, FIRST_WORD, Vocabulary
from attncap.errors import ConfigError
from attncap.inference.search import agreement, prefix_ids, search

SHAPE = Shape(vocabulary=FIRST_WORD + 3, width=10, grid=(2, 3), saliency_width=8)
WORDS = list(range(FIRST_WORD, SHAPE.vocabulary))
FEATURES = toy.features(6, shape=SHAPE)


@pytest.fixture(scope="module")
def models():
    made = [toy.model(variant, 2, SHAPE) for variant in ("updown", "transformer")]
    with torch.no_grad():
        for model, scale in zip(made, (4, 2), strict=True):
            for parameter in model.parameters():
                parameter *= scale
    return made


def decode(models, images=slice(None), n_best=1, start=(), **settings):
    features = FEATURES.map(lambda tensor: tensor[images])
    return search(models, [features] * len(models), DecodingSettings(**settings), n_best, start)


def next_word(models, image, captions):
    """[captions, T, vocabulary] probabilities, by teacher forcing."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(c) for c in captions], batch_first=True)
    features = FEATURES.map(lambda tensor: tensor[image : image + 1])
    runs = [toy.teacher_force(model, features, ids) for model in models]
    mean = sum(output.logits.softmax(1) for output, _ in runs) / len(models)
    return runs[0][1].by_caption.pad(mean).tolist()


def ngrams(caption, n):
    return Counter(tuple(caption[i : i + n]) for i in range(len(caption) - n + 1))


def repeats(caption, n):
    return max(ngrams(caption, n).values(), default=1) > 1


def all_captions(limit):
    ended = [(*c, END) for n in range(1, limit) for c in itertools.product(WORDS, repeat=n)]
    return ended + list(itertools.product(WORDS, repeat=limit))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_blocking_finds_the_best_captions_without_a_repeat(models, n):
    allowed = [caption for caption in all_captions(5) if not repeats(caption, n)]
    settings = {"beam": 400, "max_length": 5, "length_normalisation": 2, "n_best": 8}
    found = decode(models, no_repeat_ngram=n, **settings)
    assert any(repeats(h.ids, n) for ranked in decode(models, **settings) for h in ranked)
    for image, hypotheses in enumerate(found):
        scores = {
            caption: sum(math.log(p[t][word]) for t, word in enumerate(caption)) / len(caption) ** 2
            for caption, p in zip(allowed, next_word(models, image, allowed), strict=True)
        }
        assert [tuple(h.ids) for h in hypotheses] == sorted(scores, key=scores.get)[::-1][:8]


A, B, C = WORDS


@pytest.mark.parametrize("power", [0, 1])
@pytest.mark.parametrize(
    ("start", "least", "n"), [((), 3, 0), ((), 5, 2), ((C,), 1, 0), ((B, A), 4, 2), ((A, A), 1, 1)]
)
def test_a_prefix_and_a_least_length_give_the_best_captions_that_obey(
    models, start, least, n, power
):
    def obeys(caption):
        words = [word for word in caption if word != END]
        # The prefix may repeat itself, but no later word may complete a repeat.
        again = n and ngrams(words, n) - ngrams(start, n) - Counter(
            set(ngrams(words, n)) - set(ngrams(start, n))
        )
        return (
            caption[: len(start)] == start
            and len(words) >= max(least, len(start) + 1)
            and not again
        )

    allowed = list(filter(obeys, all_captions(5)))
    settings = {"beam": 400, "max_length": 5, "length_normalisation": power, "n_best": 4}
    found = decode(models, slice(3), start=start, min_length=least, no_repeat_ngram=n, **settings)
    assert not all(obeys(tuple(h.ids)) for ranked in decode(models, **settings) for h in ranked)
    for image, hypotheses in enumerate(found):
        scores = {
            c: sum(math.log(p[t][word]) for t, word in enumerate(c)) / len(c) ** power
            for c, p in zip(allowed, next_word(models, image, allowed), strict=True)
        }
        best = sorted(scores, key=scores.get)[::-1][:4]
        assert [tuple(h.ids) for h in hypotheses] == best
        assert [h.score for h in hypotheses] == pytest.approx([scores[c] for c in best], abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"temperature": 1}, {"top_p": 0.5, "consensus": 3}])
def test_constraints_that_no_caption_meets_are_refused(models, settings):
    found = decode(models, min_length=3, no_repeat_ngram=1, **settings)
    assert all(sorted(best.ids) == [END, *WORDS] for (best,) in found)
    with pytest.raises(ConfigError, match="too few words"):
        decode(models, min_length=4, no_repeat_ngram=1, **settings)


@pytest.mark.parametrize(
    ("tokens", "words", "text"),
    [
        ({}, ["a", "dog", "'s"], " A dog's, "),
        ({"case_and_punctuation": True}, ["A", "dog", "￭,"], "A dog,"),
        ({"kind": "characters"}, ["一", "只", "狗"], "一只狗"),
    ],
)
def test_a_prefix_is_tokenised_as_the_training_captions_were(tokens, words, text):
    assert (
        prefix_ids(DecodingSettings(prefix=text), Vocabulary(words, TokenSettings(**tokens)))
        == WORDS
    )


def plain_distribution(
    p, so_far, temperature=1, top_k=99, top_p=1, no_repeat_ngram=99, start=(), min_length=1
):
    if len(so_far) < len(start):
        return {start[len(so_far)]: 1}
    words = [
        w
        for w in ([*WORDS, END] if len(so_far) >= max(min_length, len(start) + 1) else WORDS)
        if not repeats([*so_far, w], no_repeat_ngram)
    ]
    ranked = sorted(words, key=lambda word: -p[word])[:top_k]
    weights = {word: p[word] ** (1 / temperature) for word in ranked}
    kept = {}
    for word in ranked:
        if sum(kept.values()) < top_p * sum(weights.values()):
            kept[word] = weights[word]
    return {word: weight / sum(kept.values()) for word, weight in kept.items()}


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1},
        {"temperature": 0.4},
        {"top_k": 2},
        {"top_p": 0.6},
        {"temperature": 2, "top_k": 3, "top_p": 0.7, "no_repeat_ngram": 1},
        {"temperature": 1, "min_length": 2},
        {"top_k": 2, "start": (C,)},
    ],
    ids=str,
)
def test_samples_follow_the_reshaped_distribution(models, settings):
    captions, draws = all_captions(3), 5000
    for image, drawn in enumerate(decode(models, slice(2), draws, max_length=3, **settings)):
        expected = {
            caption: math.prod(
                plain_distribution(p[t], caption[:t], **settings).get(word, 0)
                for t, word in enumerate(caption)
            )
            for caption, p in zip(captions, next_word(models, image, captions), strict=True)
        }
        counts = Counter(tuple(h.ids) for h in drawn)
        assert all(expected[caption] > 0 for caption in counts)
        assert {c: counts[c] / draws for c in captions} == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("settings", [{"top_k": 1}, {"top_p": 1e-300}, {"temperature": 1e-300}])
def test_the_narrowest_sampling_is_greedy(models, settings):
    drawn, greedy = decode(models, **settings), decode(models, beam=1)
    assert [ranked[0].ids for ranked in drawn] == [ranked[0].ids for ranked in greedy]


def test_the_highest_temperature_keeps_the_ban(models):
    found = decode(models, n_best=20, temperature=1e300, no_repeat_ngram=1)
    assert not any(repeats(h.ids, 1) for ranked in found for h in ranked)


@pytest.mark.parametrize("settings", [{"temperature": 2}, {"temperature": 2, "consensus": 5}])
def test_a_draw_depends_on_the_seed_and_not_on_the_batch(models, settings):
    def captions(images=slice(None), seed=0):
        return [ranked[0].ids for ranked in decode(models, images, seed=seed, **settings)]

    assert captions() == [captions([image])[0] for image in range(6)]
    assert captions() == captions([5, 4, 3, 2, 1, 0])[::-1]
    assert captions() != captions(seed=1)


def test_images_do_not_share_their_random_numbers(models):
    assert len({tuple(ranked[0].ids) for ranked in decode(models, temperature=1e9)}) > 3


@pytest.mark.parametrize(
    "settings", [{"beam": 4}, {"top_k": 2, "temperature": 3}, {"consensus": 9}], ids=str
)
def test_each_words_probability_is_the_models_own(models, settings):
    found = decode(models, n_best=3, length_normalisation=0.7, no_repeat_ngram=2, **settings)
    for image, hypotheses in enumerate(found):
        forced = next_word(models, image, [h.ids for h in hypotheses])
        for h, p in zip(hypotheses, forced, strict=True):
            expected = [math.log(p[t][word]) for t, word in enumerate(h.ids)]
            assert h.log_probabilities == pytest.approx(expected, abs=1e-4)
            assert h.score == pytest.approx(sum(expected) / len(expected) ** 0.7, abs=1e-4)


def plain_cider(caption, references):
    """Vedantam et al.'s CIDEr-D, with an n-gram weighing the sum of its words' log ranks."""

    def vector(words, n):
        return {
            gram: count * sum(math.log(max(1, word - END)) for word in gram)
            for gram, count in ngrams(words, n).items()
        }

    total = 0
    for reference, n in itertools.product(references, range(1, 5)):
        ours, theirs = vector(caption, n), vector(reference, n)
        overlap = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours.keys() & theirs.keys())
        norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
        penalty = math.exp(-((len(caption) - len(reference)) ** 2) / 72)
        total += overlap and penalty * overlap / norms
    return 10 * total / 4 / len(references)


@pytest.mark.parametrize("seed", range(20))
def test_agreement_is_cider_d(seed):
    rng = random.Random(seed)
    longest = rng.choice([1, 2, 3, 12])
    captions = [rng.choices(range(END, END + 6), k=rng.randint(1, longest)) for _ in range(8)]
    assert agreement(captions) == pytest.approx([plain_cider(c, captions) for c in captions])


def test_consensus_ranks_the_distinct_draws_by_agreement(models):
    chosen = decode(models, n_best=3, consensus=12, max_length=6)
    draws = decode(models, n_best=12, temperature=1, max_length=6)
    for best, drawn in zip(chosen, draws, strict=True):
        captions = [tuple(h.ids) for h in drawn]
        expected = sorted((plain_cider(c, captions) for c in set(captions)), reverse=True)[:3]
        assert [plain_cider(h.ids, captions) for h in best] == pytest.approx(expected)
    assert any(best[0].ids != drawn[0].ids for best, drawn in zip(chosen, draws, strict=True))


def test_a_config_reaches_the_signature():
    decoding = {"top_p": "0.9", "consensus": "32", "seed": "12345678", "no_repeat_ngram": "3"}
    variants = toy.experiment({"variants": {"hard": {"decoding": decoding}}}).variants
    assert variants["hard"].decoding.signature() == decoding | {"max_length": "20"}
    assert list(variants["soft"].decoding.signature()) == [
        "beam",
        "length_normalisation",
        "max_length",
    ]


def test_constraints_are_stored_and_signed_only_when_they_are_used():
    assert DecodingSettings(prefix="").model_dump_json() == (
        '{"beam":3,"max_length":20,"length_normalisation":0.0,"no_repeat_ngram":0,'
        '"temperature":null,"top_k":null,"top_p":null,"consensus":null,"seed":0}'
    )
    decoding = {"min_length": "4", "prefix": "a |\nb"}
    used = toy.experiment({"variants": {"soft": {"decoding": decoding}}}).variants["soft"].decoding
    assert DecodingSettings.model_validate_json(used.model_dump_json()) == used
    assert used.signature().items() > {("min_length", "4"), ("prefix", "a %7C b")}


def test_a_least_length_must_fit_an_automatic_limit():
    with pytest.raises(ConfigError, match="min_length: 30 is more than max_length, which is 25"):
        DecodingSettings(min_length=30, max_length="auto").fitted(25)


@pytest.mark.parametrize(
    "setting",
    [{"temperature": 0}, {"top_p": 90}, {"consensus": 10**6}, {"min_length": 9, "max_length": 8}],
)
def test_an_impossible_setting_is_refused_by_name(setting):
    with pytest.raises(ConfigError, match=f"decoding.{next(iter(setting))}"):
        toy.experiment({"variants": {"soft": {"decoding": setting}}})
