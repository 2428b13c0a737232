"""Measures three claims of the papers, from attention, captions and the scenes' truth."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from attncap.config.report import ClaimSettings, ReportSettings
from attncap.data.attention import Attention, load_attention
from attncap.data.dataset import ImageId, load_captions
from attncap.data.scenes import COLOURS, OUTLINES, WORDINGS, Shape, load_truth, relations
from attncap.data.tokens import spaced_tokens
from attncap.errors import InputError
from attncap.metrics.grounding import share_inside
from attncap.report.estimates import Mean, estimate, proportion, with_runs
from attncap.report.outputs import by_variant
from attncap.util.files import check_format, read_json

FORMAT_VERSION = 1

# English words that name nothing in a picture (model-labelled).
FUNCTION_WORDS = frozenset(
    """a an the some another his her its their it is are was were be has have there of to for
    with by at from as and or that who while 's""".split()  # noqa: SIM905
)
OUTCOMES = ("true", "false", "wrong_shape", "no_relation")

Truth = dict[str, list[Shape]]
Captions = list[tuple[ImageId, str]]


def measure_sentinel(records: list[Attention], claim: ClaimSettings, resamples: int) -> dict:
    """The sentinel's mean weight for each frequent word, and for function words and the rest."""
    words: defaultdict[str, Mean] = defaultdict(Mean)
    function, other = Mean(), Mean()
    for run, record in with_runs(records, lambda record: record.image_id):
        for word, weight in zip(record.words, record.extras["sentinel"], strict=True):
            words[word].add(record.image_id, weight, run)
            (function if word in FUNCTION_WORDS else other).add(record.image_id, weight, run)
    commonest = sorted(words, key=lambda word: (-words[word].count, word))[: claim.words]
    frequent = [word for word in commonest if words[word].count >= claim.min_count]
    return {
        "function_words": function.value,
        "other_words": other.value,
        "difference": estimate(function, resamples, minus=other),
        "words": [
            {
                "word": word,
                "function_word": word in FUNCTION_WORDS,
                "count": words[word].count,
                "weight": words[word].value,
            }
            for word in sorted(frequent, key=lambda word: (-(words[word].value or 0), word))
        ],
    }


def _names(words: list[str], shapes: list[Shape]) -> Iterator[tuple[int, Shape | None]]:
    """Where each "<colour> <kind>" starts, and that shape if the picture has it."""
    present = {(shape.colour, shape.kind): shape for shape in shapes}
    for start in range(len(words) - 1):
        if words[start] in COLOURS and words[start + 1] in OUTLINES:
            yield start, present.get((words[start], words[start + 1]))


def _share_inside(boxes: np.ndarray, shape: Shape) -> np.ndarray:
    return share_inside(boxes, np.array([shape.box]))


def _shapes_of(image: ImageId, truth: Truth) -> list[Shape]:
    if str(image) not in truth:
        raise InputError(f"{image}: not a picture of this truth file")
    return truth[str(image)]


def measure_grounding(records: list[Attention], truth: Truth, resamples: int) -> dict:
    """Where attention lies while a shape's two words are said."""
    named, uniform, others, ceiling = Mean(), Mean(), Mean(), Mean()
    for run, record in with_runs(records, lambda record: record.image_id):
        image, shapes = record.image_id, _shapes_of(record.image_id, truth)
        for start, shape in _names(record.words, shapes):
            weights = record.weights[start : start + 2].sum(0, dtype=np.float64)
            if shape is None or not weights.any():
                continue
            # Only what goes to the image counts, so that a sentinel does not lower the share.
            weights /= weights.sum()
            inside = _share_inside(record.boxes, shape)
            named.add(image, weights @ inside, run)
            uniform.add(image, inside.mean(), run)
            ceiling.add(image, inside.max(), run)
            rest = [weights @ _share_inside(record.boxes, s) for s in shapes if s != shape]
            if rest:
                others.add(image, float(np.mean(rest)), run)
    return {
        "names": named.count,
        "named": estimate(named, resamples),
        "uniform": uniform.value,
        "other_shape": others.value,
        "ceiling": ceiling.value,
        "over_uniform": estimate(named, resamples, minus=uniform),
        "over_other_shape": estimate(named, resamples, minus=others),
    }


def judge(caption: str, shapes: list[Shape]) -> Iterator[tuple[str, float]]:
    """The outcome of each relation stated between two names, and a random relation's chance."""
    words = spaced_tokens(caption).split()  # another system may write capitals and full stops
    names = list(_names(words, shapes))
    for (start, subject), (end, other) in pairwise(names):
        for stated in (word for word in words[start:end] if word in WORDINGS):
            # One shape named twice stands for a second shape that is not there.
            if subject is None or other is None or subject == other:
                yield "wrong_shape", 0.0
            else:
                true = relations(subject, other)
                yield "true" if stated in true else "false", len(true) / len(WORDINGS)


def _tally(captions: Captions, truth: Truth) -> tuple[Counter[str], Mean, Mean]:
    counts: Counter[str] = Counter()
    right, chance = Mean(), Mean()
    for run, (image, caption) in with_runs(captions, lambda entry: entry[0]):
        for outcome, probability in list(judge(caption, _shapes_of(image, truth))) or [
            ("no_relation", 0)
        ]:
            counts[outcome] += 1
            if outcome in ("true", "false"):
                right.add(image, outcome == "true", run)
                chance.add(image, probability, run)
    return counts, right, chance


def measure_relations(
    captions: dict[str, Captions], truth: Truth, claim: ClaimSettings, resamples: int
) -> dict:
    """The share of true relations among those stated between two rightly named shapes."""
    variants, shares = {}, {}
    for variant, entries in captions.items():
        counts, shares[variant], chance = _tally(entries, truth)
        variants[variant] = {
            **{outcome: counts[outcome] for outcome in OUTCOMES},
            "share": proportion(shares[variant]),
            "chance": chance.value,
        }
    pair, layout = claim.layout, None
    if pair.variant in shares and pair.against in shares:
        difference = estimate(
            shares[pair.variant], resamples, shares[pair.against], same_runs=False
        )
        layout = {**pair.model_dump(), "difference": difference}
    return {"variants": variants, "layout": layout}


def measure(
    attention: Iterable[Path],
    captions: Iterable[Path],
    truth_file: Path | None,
    settings: ReportSettings,
) -> dict[str, Any]:
    """Every claim that these files allow."""
    truth = None if truth_file is None else load_truth(truth_file)
    claim, resamples = settings.claims, settings.resamples
    sentinel, grounding = {}, {}
    for variant, paths in by_variant(attention).items():
        records = [record for path in paths for record in load_attention(path)]
        if gated := [record for record in records if "sentinel" in record.extras]:
            sentinel[variant] = measure_sentinel(gated, claim, resamples)
        if truth is not None:
            grounding[variant] = measure_grounding(records, truth, resamples)
    claims = {"format_version": FORMAT_VERSION, "resamples": resamples, "sentinel": sentinel}
    if truth is not None:
        pooled = {
            variant: [entry for path in paths for entry in load_captions(path)]
            for variant, paths in by_variant(captions).items()
        }
        claims["grounding"] = grounding
        claims["relations"] = measure_relations(pooled, truth, claim, resamples)
    return claims


def load_claims(path: Path) -> dict[str, Any]:
    stored = read_json(path)
    ours = isinstance(stored, dict) and "sentinel" in stored
    check_format(path, "claims", stored.get("format_version") if ours else None, FORMAT_VERSION)
    return stored
