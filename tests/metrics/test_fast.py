import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from attncap.metrics.cider import derangements
from attncap.metrics.fast import FastScorer


def as_dicts(references, captions):
    return dict(enumerate(references)), {i: [caption] for i, caption in enumerate(captions)}


def bleu(references, captions):
    return Bleu(4).compute_score(*as_dicts(references, captions), verbose=0)[0]


def check_against_pycocoevalcap(references, captions):
    result = FastScorer(references).score(captions)
    rouge, rouge_rows = Rouge().compute_score(*as_dicts(references, captions))
    cider, cider_rows = Cider().compute_score(*as_dicts(references, captions))
    assert list(result.corpus) == ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    expected = [*bleu(references, captions), rouge, cider]
    assert list(result.corpus.values()) == pytest.approx(expected, abs=1e-9)
    assert result.per_image.rows["rouge"] == pytest.approx(rouge_rows, abs=1e-9)
    assert result.per_image.rows["cider"] == pytest.approx(cider_rows, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_random_corpora(make_corpus, seed):
    check_against_pycocoevalcap(*make_corpus(seed))


@pytest.mark.parametrize(
    ("references", "captions"),
    [
        ([["a dog"]], ["a dog"]),
        ([["a"], ["b"]], ["", ""]),
        ([["a"], ["b"]], ["", "b"]),
        ([["a b"], ["b c"]], ["a", "b c"]),
        ([["1\xa01/2 cups"], ["1 cup"]], ["1 1/2 cups", "1\xa01/2"]),
        ([["a " * 300 + "b"], ["c"]], ["a " * 298 + "b", "c"]),
    ],
)
def test_edges(references, captions):
    check_against_pycocoevalcap(references, captions)


def test_a_resample_scores_as_the_corpus_that_it_stands_for(make_corpus):
    references, captions = make_corpus(1)
    result = FastScorer(references).score(captions).per_image
    drawn = np.random.default_rng(0).integers(30, size=30)
    scores = result.resampled(np.bincount(drawn, minlength=30)[None])
    expected = bleu([references[i] for i in drawn], [captions[i] for i in drawn])
    assert [scores[f"Bleu_{n}"][0] for n in range(1, 5)] == pytest.approx(expected, abs=1e-9)
    assert scores["CIDEr"][0] == pytest.approx(result.rows["cider"][drawn].mean())


@pytest.mark.parametrize("size", [2, 3, 50])
def test_no_image_keeps_its_own_references(size):
    for order in derangements(size):
        assert sorted(order) == list(range(size))
        assert (order != np.arange(size)).all()


def test_the_control_is_cider_against_the_shuffled_references(make_corpus):
    references, captions = make_corpus(2, images=12)
    expected = [
        Cider().compute_score(*as_dicts([references[i] for i in order], captions))[0]
        for order in derangements(12)
    ]
    assert FastScorer(references).shuffled_cider(captions) == pytest.approx(np.mean(expected))


def test_captions_that_ignore_the_image_show_no_gap(make_corpus):
    references, _ = make_corpus(3)
    scorer, captions = FastScorer(references), [references[1][0]] * 30
    cider = scorer.score(captions).corpus["CIDEr"]
    assert cider > 0
    assert scorer.shuffled_cider(captions) == pytest.approx(cider)


def test_a_caption_too_few_is_refused():
    with pytest.raises(ValueError, match="1 captions for 2 images"):
        FastScorer([["a"], ["b"]]).score(["a"])
