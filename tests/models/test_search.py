import itertools
import math
from collections import Counter

import pytest
import torch
import toy

from attncap.config.models import Shape
from attncap.config.training import DecodingSettings
from attncap.data.vocabulary import END, FIRST_WORD, PAD, START, UNKNOWN
from attncap.inference.search import beam_search, sample

SHAPE = Shape(vocabulary=FIRST_WORD + 3, width=10, grid=(2, 3), saliency_width=8)
WORDS = range(FIRST_WORD, SHAPE.vocabulary)


def opinionated(variant="updown", seed=0, **biases):
    """Fresh weights make every word about as likely as any other, which hides mistakes."""
    model = toy.model(variant, seed, SHAPE)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 4 if variant == "updown" else 2
        for name, bias in biases.items():
            model.W_p.bias[{"end": END, "unknown": UNKNOWN, "start": START, "pad": PAD}[name]] = (
                bias
            )
    return model


def log_probabilities(models, image, captions):
    """[captions, T, vocabulary] by teacher forcing; members' probabilities are averaged."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(c) for c in captions], batch_first=True)
    runs = [toy.teacher_force(model, image, ids) for model in models]
    mean = sum(output.logits.softmax(1) for output, _ in runs) / len(models)
    return runs[0][1].by_caption.pad(mean.log()).detach(), ids


def all_captions(limit):
    ended = [[*c, END] for n in range(1, limit) for c in itertools.product(WORDS, repeat=n)]
    return ended + [list(c) for c in itertools.product(WORDS, repeat=limit)]


def one(features, image):
    return features.map(lambda tensor: tensor[image : image + 1])


@pytest.mark.parametrize("power", [0, 0.7, 1])
@pytest.mark.parametrize("members", [["updown"], ["transformer"], ["updown", "transformer_sca"]])
def test_an_exhaustive_beam_equals_brute_force(members, power):
    models, features = [opinionated(name) for name in members], toy.features(4, shape=SHAPE)
    settings = DecodingSettings(beam=120, max_length=4, length_normalisation=power)
    found = beam_search(models, [features] * len(models), settings, n_best=5)
    captions = all_captions(4)
    for image, hypotheses in enumerate(found):
        log_p, ids = log_probabilities(models, one(features, image), captions)
        scores = log_p.gather(2, ids[:, :, None]).sum((1, 2)) / (ids != PAD).sum(1) ** power
        best = scores.topk(5)
        assert [h.ids for h in hypotheses] == [captions[index] for index in best.indices]
        assert [h.score for h in hypotheses] == pytest.approx(best.values.tolist(), abs=1e-4)


def plain_beam_search(model, image, beam, limit, power):
    growing, finished = [([], 0.0)], []
    for length in range(1, limit + 1):
        candidates = []
        for ids, score in growing:
            log_p = log_probabilities([model], image, [[*ids, END]])[0][0, -1]
            candidates += [
                ([*ids, w], score + log_p[w].item()) for w in ([*WORDS, END] if ids else WORDS)
            ]
        kept = sorted(candidates, key=lambda candidate: -candidate[1])[:beam]
        growing = [c for c in kept if c[0][-1] != END and length < limit]
        finished += [
            (ids, score / length**power) for ids, score in kept if (ids, score) not in growing
        ]
    return max(finished, key=lambda caption: caption[1])[0]


@pytest.mark.parametrize("power", [0, 1])
@pytest.mark.parametrize("beam", [1, 2, 4])
def test_a_batch_that_shrinks_equals_each_image_searched_to_the_end(beam, power):
    """With a beam of 1, the plain search is greedy decoding."""
    model, features = opinionated(seed=2, end=-2), toy.features(12, shape=SHAPE)
    settings = DecodingSettings(beam=beam, max_length=7, length_normalisation=power)
    found = [best.ids for (best,) in beam_search([model], [features], settings)]
    assert found == [plain_beam_search(model, one(features, i), beam, 7, power) for i in range(12)]
    assert len({tuple(ids) for ids in found}) > 1


def test_a_model_that_never_ends_gives_its_best_unfinished_caption():
    features, settings = toy.features(3, shape=SHAPE), DecodingSettings(beam=5, max_length=6)
    for (best,) in beam_search([opinionated(end=-1e4)], [features], settings):
        assert len(best.ids) == 6
        assert set(best.ids) <= set(WORDS)
        assert math.isfinite(best.score)


def test_special_tokens_never_appear_and_no_caption_is_empty():
    model, features = (
        opinionated(unknown=30, start=30, pad=30, end=25),
        toy.features(3, shape=SHAPE),
    )
    for hypotheses in beam_search([model], [features], DecodingSettings(beam=4), n_best=3):
        assert all(h.ids[0] in WORDS and set(h.ids) <= {END, *WORDS} for h in hypotheses)
    assert not {UNKNOWN, START} & set(sample(model, features, 50, 5).flatten().tolist())


def test_fewer_captions_exist_than_were_asked_for():
    settings = DecodingSettings(beam=9, max_length=1)
    (found,) = beam_search([opinionated()], [toy.features(1, shape=SHAPE)], settings, n_best=9)
    assert sorted(h.ids for h in found) == [[word] for word in WORDS]


def test_samples_follow_the_models_distribution():
    torch.manual_seed(0)
    model, features, draws = opinionated(seed=2), toy.features(2, shape=SHAPE), 6000
    captions = [[END], *all_captions(3)]
    for image, drawn in enumerate(sample(model, features, draws, 3).view(2, draws, 3)):
        counts = Counter(tuple(word for word in row if word != PAD) for row in drawn.tolist())
        assert counts.keys() <= set(map(tuple, captions))
        log_p, ids = log_probabilities([model], one(features, image), captions)
        log_p = log_p.gather(2, ids[:, :, None])[:, :, 0] - log_p[:, :, END:].logsumexp(2)
        expected = (log_p * (ids != PAD)).sum(1).exp().tolist()
        assert [counts[tuple(c)] / draws for c in captions] == pytest.approx(expected, abs=0.02)


def test_samples_stay_with_their_images_as_others_finish():
    model, features = opinionated(seed=2), toy.features(12, shape=SHAPE)
    with torch.no_grad():
        model.W_p.weight *= 1e4  # so sure of each word that sampling is greedy
    drawn = sample(model, features, 2, 7)
    assert len(set((drawn != PAD).sum(1).tolist())) > 2
    output, tokens = toy.teacher_force(model, features, drawn)
    likeliest = tokens.by_caption.pad(output.logits[:, END:].argmax(1) + END)
    assert torch.equal(likeliest, drawn[:, : likeliest.shape[1]])
