"""METEOR 1.5 from pycocoevalcap's jar, with the statistics of each image."""

import gzip
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import or_
from pathlib import Path
from typing import ClassVar

import numpy as np
from pycocoevalcap.meteor import meteor as wrapper

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.java import JavaError, run_jar
from attncap.metrics.metric import Column, Measured, Metric, System
from attncap.util.files import atomic_path

_JAR = Path(wrapper.__file__).with_name(wrapper.METEOR_JAR)
_PARAPHRASES = _JAR.parent / "data" / "paraphrase-en.gz"
_LONGEST_PHRASE = 7  # in that table, in words
# Beyond this many words, listing their phrases costs more than the whole table does.
_MOST_WORDS_TO_FILTER_FOR = 600_000
METEOR_COLUMNS = 23
# Denkowski and Lavie, "Meteor Universal": the English parameters, which the jar uses.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase


class MeteorSettings(MetricSettings):
    name: str = "meteor"


@register(MeteorSettings)
class Meteor(Metric):
    columns: ClassVar = {"METEOR": Column("METEOR")}

    def per_image(self, system: System) -> np.ndarray:
        return meteor(self.references.tokens, [system.tokens])[0][1]

    def measure(self, systems: Sequence[System]) -> Sequence[Measured | None]:
        if not self.references.official:
            return [None] * len(systems)
        found = meteor(
            self.references.tokens, [system.tokens for system in systems], self.references.cache
        )
        return [({"METEOR": score}, rows) for score, rows in found]

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Columns come in (caption, reference) pairs: 0-1 words; 2-3 function words; 4-19 for each
        matcher, matched content then function words; 20 chunks, alone; 21-22 matched words.
        """
        totals = counts @ rows
        # The jar counts no chunk for a caption that matches a reference whole and in order.
        totals[:, 20] -= counts @ ((rows[:, 21:23] == rows[:, 0:2]).all(1) & (rows[:, 20] == 1))
        words, function_words = totals[:, 0:2], totals[:, 2:4]
        lengths = _DELTA * (words - function_words) + (1 - _DELTA) * function_words
        weights = np.outer(_MATCHER_WEIGHTS, [_DELTA, 1 - _DELTA]).ravel()
        matches = np.einsum("rms,m->rs", totals[:, 4:20].reshape(-1, 8, 2), weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            precision, recall = (matches / lengths).T
            f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
            fragmentation = totals[:, 20] / totals[:, 21:23].mean(axis=1)
            return np.nan_to_num(f_mean * (1 - _GAMMA * fragmentation**_BETA))[:, None]


def meteor(
    references: Sequence[Sequence[str]], systems: Sequence[Sequence[str]], cache: Path | None = None
) -> list[tuple[float, np.ndarray]]:
    """Each system's corpus score and statistics [N, 23], from officially tokenised text."""
    references = [[_without_separator(text) for text in texts] for texts in references]
    systems = [[_without_separator(text) for text in captions] for captions in systems]
    requests = [
        " ||| ".join(["SCORE", *texts, caption])
        for captions in systems
        for texts, caption in zip(references, captions, strict=True)
    ]
    images = len(references)
    with tempfile.TemporaryDirectory(prefix="attncap-") as folder:
        table = _table_for(
            [*chain(*references)], [*chain(*systems)], Path(folder, "needed.gz"), cache
        )
        rows = _ask(requests, table, len(requests))
        # The jar also makes the corpus score. It answers with each image's score and then that.
        totals = [
            " ||| ".join(["EVAL", *rows[i : i + images]]) for i in range(0, len(rows), images)
        ]
        empty = Path(folder, "empty.gz")
        empty.write_bytes(gzip.compress(b""))
        scores = _ask(totals, empty, len(systems) * (images + 1))[images :: images + 1]
    try:
        statistics = np.array([row.split() for row in rows], float).astype(np.int64)
        by_system = statistics.reshape(len(systems), images, METEOR_COLUMNS)
        return list(zip(map(float, scores), by_system, strict=True))
    except ValueError as error:
        raise JavaError(f"{_JAR.name} gave an answer that is not a score ({error})") from error


def _without_separator(text: str) -> str:
    return text.replace("|||", "")


def _ask(requests: Sequence[str], table: Path, answers: int) -> list[str]:
    options = ["-", "-", "-stdio", "-l", "en", "-norm", "-a", str(table)]
    return run_jar(_JAR, ["Meteor", *options], requests, answers)


def _table_for(references: list[str], captions: list[str], path: Path, cache: Path | None) -> Path:
    """The paraphrases that could join a reference to a caption. No other can change a score.

    Loading all five million takes the jar most of its time and memory.
    """
    if sum(text.count(" ") + 1 for text in {*references, *captions}) > _MOST_WORDS_TO_FILTER_FOR:
        return _PARAPHRASES
    in_references = _phrases(references)
    digest = hashlib.sha256(b"\n".join(sorted(in_references))).hexdigest()[:16]
    # This part depends on the references alone, so an experiment's runs share it.
    shortlist = (cache or path.parent) / f"paraphrases.{digest}.gz"
    if not shortlist.exists():
        _filter(_PARAPHRASES, shortlist, in_references, None)
    _filter(shortlist, path, in_references, _phrases(captions))
    return path


def _phrases(texts: Sequence[str]) -> set[bytes]:
    phrases: set[bytes] = set()
    for line in run_jar(_JAR, ["edu.cmu.meteor.util.Normalizer", "english", "true"], texts):
        words = line.lower().encode().split()
        for size in range(1, _LONGEST_PHRASE + 1):
            phrases.update(b" ".join(words[i : i + size]) for i in range(len(words) - size + 1))
    return phrases


def _filter(
    source: Path, target: Path, in_references: set[bytes], in_captions: set[bytes] | None
) -> None:
    """Keep the entries with one side in the references, and the other in the captions if given."""
    with atomic_path(target) as temporary, gzip.open(temporary, "wb", compresslevel=1) as kept:
        for lines in _table_in_blocks(source):
            left, right = (map(in_references.__contains__, lines[side::3]) for side in (1, 2))
            for first in compress(range(0, len(lines), 3), map(or_, left, right)):
                if in_captions is None or not in_captions.isdisjoint(lines[first + 1 : first + 3]):
                    kept.write(b"\n".join(lines[first : first + 3]) + b"\n")


def _table_in_blocks(path: Path) -> Iterator[list[bytes]]:
    """Whole entries, of three lines each: a probability, a phrase and its paraphrase."""
    with gzip.open(path) as table:
        while block := table.read(2**18):
            lines = (block + table.readline()).removesuffix(b"\n").split(b"\n")
            lines += [table.readline().removesuffix(b"\n") for _ in range(-len(lines) % 3)]
            yield lines
