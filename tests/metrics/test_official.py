import os
import shutil

import numpy as np
import pytest
from pycocoevalcap.meteor.meteor import Meteor

from attncap.errors import MissingDependencyError
from attncap.metrics import java as java_module
from attncap.metrics import meteor, official
from attncap.metrics.evaluation import evaluate
from attncap.metrics.fast import FastScorer
from attncap.metrics.java import JavaError, find_java
from attncap.metrics.statistics import columns


def test_the_published_case(java, scorer_case):
    references, captions = scorer_case
    (result,) = evaluate(references, [captions], fast=False)
    expected = [0.579400, 0.404391, 0.278536, 0.190829, 0.195255, 0.396253, 0.599895]
    assert [result.scores[metric] for metric in columns()] == pytest.approx(expected, abs=1e-6)
    assert list(result.per_image.corpus().values()) == pytest.approx(expected, abs=1e-6)
    (fast,) = evaluate(references, [captions], fast=True)
    assert fast.scores == pytest.approx(result.scores | {"METEOR": None}, abs=1e-6)


def test_meteor_equals_pycocoevalcaps_with_the_whole_paraphrase_table(
    java, make_corpus, monkeypatch
):
    monkeypatch.setenv("PATH", os.path.dirname(java), prepend=os.pathsep)  # noqa: PTH120
    references, captions = make_corpus(5, images=40, shortest=1)
    references += [["a man in the u.s. next to a t-shirt"], ["a lot of people"], ["a dog"]]
    captions += ["a guy in the united states beside a shirt", "many persons", ""]
    ((score, rows),) = meteor.meteor(references, [captions])
    assert rows[:, 16:20].sum() > 0  # paraphrases did match
    statistics = FastScorer(references).score(captions).per_image
    statistics = type(statistics)(**statistics.rows | {"meteor": rows})
    jar = Meteor()

    def official_meteor(images):
        truth = {n: references[i] for n, i in enumerate(images)}
        return jar.compute_score(truth, {n: [captions[i]] for n, i in enumerate(images)})

    everything = np.arange(len(captions))
    corpus, each = official_meteor(everything)
    assert score == pytest.approx(corpus, abs=1e-12)
    assert statistics.resampled(np.eye(len(captions)))["METEOR"] == pytest.approx(each, abs=1e-12)
    # Image 0's caption is one of its references, which the jar treats apart.
    drawn = np.append(np.random.default_rng(0).choice(everything, 40), [0, 0, 0])
    resampled = statistics.resampled(np.bincount(drawn, minlength=len(captions))[None])
    assert resampled["METEOR"][0] == pytest.approx(official_meteor(drawn)[0], abs=1e-12)


@pytest.mark.parametrize("fast", [False, True])
def test_an_awkward_caption_moves_no_other_images_score(request, make_corpus, fast):
    if not fast:
        request.getfixturevalue("java")
    references, captions = make_corpus(7, images=5, shortest=4)
    references[3].append("a\rreference ||| with <!a|||b> \u2028 breaks\n")
    breaks = [f"a dog{mark}runs" for mark in ["\n", "\r", "\r\n", "\u2028", "\x85", "\x0b", "\x0c"]]
    awkward = ["a dog runs", *breaks, "a ||| dog", "a <!a|||b> dog", "", "\n", "...", "\0\ud800"]
    systems = [[captions[0], caption, *captions[2:]] for caption in awkward]
    plain, *results = evaluate(references, systems, fast)
    others = np.eye(5)[[0, 2, 3, 4]]
    for result in results:
        for metric, scores in plain.per_image.resampled(others).items():
            assert result.per_image.resampled(others)[metric] == pytest.approx(scores)
    for result in results[: len(breaks)]:
        assert result.scores == plain.scores


def test_a_foreign_locale_and_a_read_only_install_with_a_space(java, tmp_path, monkeypatch):
    references = [["A BIG café IS next to it"], ["A lot of people"]]
    systems = [["a large CAFÉ is beside IT", "many persons"]]
    (expected,) = evaluate(references, systems, fast=False)

    install = tmp_path / "my instàll: 100%"
    install.mkdir()
    for module, name in [(official, "_JAR"), (meteor, "_JAR"), (meteor, "_PARAPHRASES")]:
        original = getattr(module, name)
        monkeypatch.setattr(module, name, type(original)(shutil.copy(original, install)))
    install.chmod(0o555)
    stamp = install.stat().st_mtime_ns  # root may write anywhere, so look for the traces too
    (tmp_path / "tëmp files").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tëmp files"))
    monkeypatch.setenv("LC_ALL", "tr_TR.ISO-8859-9")
    for variable in ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"):
        monkeypatch.setenv(variable, "-Duser.language=tr -Duser.country=TR -Dfile.encoding=ASCII")
    try:
        (found,) = evaluate(references, systems, fast=False)
        assert install.stat().st_mtime_ns == stamp
    finally:
        install.chmod(0o755)
    assert found.scores == expected.scores
    assert not list((tmp_path / "tëmp files").iterdir())


def test_missing_java_says_how_to_get_it(no_java):
    with pytest.raises(MissingDependencyError, match=r"install Java.*--fast"):
        evaluate([["a dog"], ["a cat"]], [["a", "a"]], fast=False)


def test_java_is_found_beside_python_and_under_java_home(no_java, tmp_path, monkeypatch):
    for folder in ("env", "home/bin"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "java").touch(0o755)
    monkeypatch.setattr("sys.executable", str(tmp_path / "env" / "python"))
    assert find_java() == str(tmp_path / "env" / "java")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "home"))
    assert find_java() == str(tmp_path / "home" / "bin" / "java")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'no room for the heap'; exit 1", "status 1 .* no room for the heap"),
        ("kill -9 $$", "killed by signal 9"),
        ("echo one", "1 lines in place of 2"),
        ("exec sleep 60", "no answer"),
        ('case "$*" in *-stdio*) read line; kill -9 $$;; *) cat;; esac', "signal 9 .* meteor"),
    ],
)
def test_java_that_dies_or_stalls_is_a_message(fake_java, monkeypatch, script, message):
    fake_java(script)
    monkeypatch.setattr(meteor, "_MOST_WORDS_TO_FILTER_FOR", 0)
    if "sleep" in script:
        monkeypatch.setattr(java_module, "_BASE_SECONDS", 0.0)
    with pytest.raises(JavaError, match=message):
        evaluate([["a dog"], ["a cat"]], [["a", "a"]], fast=False)


def test_systems_that_share_a_shortlist_of_paraphrases_score_as_with_the_whole_table(
    java, make_corpus, tmp_path, monkeypatch
):
    references, _ = make_corpus(5, shortest=3)
    systems = [make_corpus(5)[1], ["a huge hound beside the road , a lady strolls"] * 30]
    shared = [meteor.meteor(references, [captions], tmp_path)[0] for captions in systems]
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setattr(meteor, "_MOST_WORDS_TO_FILTER_FOR", 0)
    for (score, rows), (expected, whole) in zip(
        shared, meteor.meteor(references, systems), strict=True
    ):
        assert (score, rows.tolist()) == (expected, whole.tolist())
    assert shared[1][1][:, 16:20].sum() > 0  # paraphrases that the first system never needed
