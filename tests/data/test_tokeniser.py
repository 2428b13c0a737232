"""Words in any script, captions for people to read, and limits that follow the data."""

import json
import random

import pytest
import toy
from click.testing import CliRunner
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from shared_data import ROOT, real_data

import attncap
from attncap.cli import inspect
from attncap.config.data import TokenSettings
from attncap.data.lengths import fitted_limits
from attncap.data.tokeniser import choose_tokens, fit_tokens, scoring_tokens, training_tokens
from attncap.data.tokens import tokenise
from attncap.data.writing import written
from attncap.errors import ConfigError
from attncap.metrics.java import find_java
from attncap.metrics.official import official_tokens

needs_java = pytest.mark.skipif(find_java() is None, reason="needs Java")

WORDS = {
    "گربه\u200cها می\u200cخوابند؟": "گربه\u200cها می\u200cخوابند",
    "একটি র\u200d্যাব গাড়ি।": "একটি র\u200d্যাব গাড়ি",
    "बच्चा दौड़ रहा है।": "बच्चा दौड़ रहा है",
    "كلب، وقطة؛": "كلب وقطة",
    "「狗」 在 跑 。": "狗 在 跑",
    "a big sign says 出口。": "a big sign says 出口 。",  # English is scored as it always was
}


def test_joiners_stay_inside_words_and_punctuation_goes():
    assert [" ".join(tokenise(text)) for text in WORDS] == list(WORDS.values())


@needs_java
def test_the_official_tokeniser_agrees():
    assert official_tokens(list(WORDS)) == list(WORDS.values())


def test_the_signature_says_when_that_changed_a_reference():
    texts = {1: "बच्चा है।", 2: "दो है।"}
    assert "|tokeniser:ptb-python+scripts|" in attncap.score(texts, texts, True)["signature"]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("一只猫，在跑。", "一 只 猫 在 跑"), ("น้ำ ที่", "น้ำ ที่"), ("猫がTV。", "猫 が t v")],
)
def test_a_character_keeps_its_marks(text, tokens):
    assert scoring_tokens(text, "characters") == tokens


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("一只猫在跑。", "characters"),
        ("猫がiPhoneの上で寝ている", "characters"),
        ("แมวนอนอยู่บนเตียง สีขาวในห้อง", "characters"),
        ("一只 小猫 在 草地 上 跑", "ptb"),
        ("고양이가 잔다", "ptb"),
        ("a sign that says 出口", "ptb"),
    ],
)
def test_unset_tokens_follow_the_script(caplog, text, kind):
    assert choose_tokens([text, text, "a cat"]) == kind
    assert ("--tokens" in caplog.text) == (kind == "characters")
    assert choose_tokens([text], "whitespace") == "whitespace"


@pytest.mark.parametrize("fast", [True, pytest.param(False, marks=needs_java)])
@pytest.mark.parametrize("kind", ["whitespace", "characters"])
def test_scores_are_pycocoevalcaps_on_the_same_tokens(kind, fast):
    rng = random.Random(0)
    words = list("猫狗在跑红") if kind == "characters" else ["\\frac", "{", "A", "a", ".", "isn't"]
    drawn = [[rng.choices(words, k=rng.randint(4, 12)) for _ in range(4)] for _ in range(30)]

    def spelt(gap, end=""):
        texts = dict(enumerate([gap.join(own) + end for own in image] for image in drawn))
        return {n: own[1:] for n, own in texts.items()}, {n: own[:1] for n, own in texts.items()}

    if kind == "characters":
        found = attncap.score(*spelt("", "。"), fast)
    else:
        found = attncap.score(*spelt(" \t"), fast, tokens=kind)
    expected = Bleu(4).compute_score(*spelt(" "), verbose=0)[0]
    expected += [scorer().compute_score(*spelt(" "))[0] for scorer in (Rouge, Cider)]
    keys = ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    assert [found[key] for key in keys] == pytest.approx(expected, abs=1e-9)
    assert min(expected) > 0 and f"|tokeniser:{kind}|" in found["signature"]


@pytest.mark.parametrize(("text", "noted"), [("no rust . all whole .", True), ("A dog .", False)])
def test_tokenised_reports_are_pointed_to_whitespace(caplog, text, noted):
    assert choose_tokens([text]) == "ptb"
    assert ("to whitespace" in caplog.text) == noted


def test_unknown_tokens_are_refused():
    with pytest.raises(ConfigError, match="tokens"):
        attncap.score({1: "a"}, {1: "a"}, True, tokens="words")


SIGN = "A sign (red) isn't Bo's, for £5 or €6.50!"


@pytest.mark.parametrize(
    ("settings", "text", "shown"),
    [
        (
            {"currencies": fit_tokens([SIGN]).currencies},
            SIGN,
            "a sign (red) isn't bo's for £5 or €6.50",
        ),
        ({"currencies": fit_tokens(["$5, $6, €7"]).currencies}, "No. #1 is $5", "no # 1 is $5"),
        ({"case_and_punctuation": True}, SIGN, SIGN),
        ({"kind": "whitespace"}, "\\frac { A } { a } .", "\\frac { A } { a } ."),
        ({"kind": "characters"}, "一只 猫，重3.5公斤。", "一只猫重3.5公斤"),
        ({"kind": "characters"}, "น้ำ ที่", "น้ำ ที่"),
        ({"kind": "characters", "case_and_punctuation": True}, "猫，Big Cat。", "猫，Big Cat。"),
    ],
)
def test_what_a_model_learns_is_shown_as_people_write(settings, text, shown):
    own = TokenSettings(**settings)
    assert written(training_tokens(text, own).split(), own) == shown
    assert scoring_tokens(shown, own.kind) == scoring_tokens(text, own.kind)


def test_writing_real_captions_out_changes_no_score():
    notes = json.loads(real_data("coco/captions_val2017.json").read_bytes())["annotations"]
    plain, cased, changed = TokenSettings(), TokenSettings(case_and_punctuation=True), 0
    for text in (
        note["caption"] for note in notes if not note["caption"][:-1].replace(" ", "").isalpha()
    ):
        tokens = training_tokens(text, plain)
        shown = written(tokens.split(), plain)
        assert tokenise(shown) == tokenise(tokens) and "-lrb-" not in shown
        assert written(training_tokens(text, cased).split(), cased) == " ".join(text.split())
        changed += shown != tokens
    assert changed > 100


@pytest.mark.parametrize(
    ("lengths", "given", "limits"),
    [
        ([9] * 9, None, (30, 20)),
        ([9, 60], None, (60, 61)),
        ([9, 60], 40, (40, 41)),
        ([25] * 99 + [900], None, (30, 26)),
    ],
)
def test_limits_fit_all_but_the_longest_hundredth(lengths, given, limits):
    assert fitted_limits(lengths, given) == limits


def test_only_own_data_has_its_unset_limits_fitted():
    def limits(dataset, variant="soft", **defaults):
        model = ROOT / "tests/release/v1/models/hard.seed1.safetensors"
        start = {"from": str(model)} if variant == "tuned" else {}
        settings = {"dataset": {"name": dataset}, "defaults": defaults, **start}
        own = toy.experiment(settings).trained(variant)
        training = own.recipe.training
        return training.max_length, training.validation.max_length, own.decoding.max_length

    assert limits("flickr8k") == limits("coco", "updown_scst") == (30, 20, 20)
    for variant in ("soft", "updown_scst", "tuned"):
        assert limits("custom", variant) == ("auto",) * 3
        assert limits("custom", variant, decoding={"max_length": 20})[2] == 20
    assert limits("custom", decoding={"max_length": 20}) == ("auto", "auto", 20)


def test_inspect_shows_the_tokens_and_what_the_limits_cut(tmp_path, caplog):
    path = tmp_path / "formulas.csv"
    path.write_text("image,caption\na.png,\\Gamma ( A ) .\nb.png," + "x ^ { 2 } " * 8)
    CliRunner().invoke(inspect.command, [str(path)])
    assert "to whitespace" in caplog.text
    shown = CliRunner().invoke(inspect.command, [str(path), "--tokens", "whitespace"]).stdout
    assert "Gamma ( A ) .'" in shown.partition("Tokens")[2].splitlines()[0]
    assert "training.max_length 40 cuts 0% (the usual 30 would cut 50%)" in shown
