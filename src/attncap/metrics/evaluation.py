"""From captions as written to scores, their control and their signature, by either scorer."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice

from attncap.data.tokens import spaced_tokens
from attncap.errors import InputError
from attncap.metrics.fast import FastScorer
from attncap.metrics.official import official_scores, official_tokens
from attncap.metrics.statistics import METRICS, ImageStatistics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float | None]  # METRICS and CIDEr_shuffled; None where not measured
    per_image: ImageStatistics


def evaluate(
    references: Sequence[Sequence[str]], systems: Sequence[Sequence[str]], fast: bool
) -> list[Evaluation]:
    """Score each system's captions, one for each image in the references' order."""
    if len(references) == 1:
        log.warning(
            "CIDEr needs a corpus: it weighs words by how few images use them, so one image "
            "alone always scores 0. Score the whole test set at once."
        )
    to_tokens = _fast_tokens if fast else official_tokens
    flat = iter(to_tokens([text for texts in references for text in texts]))
    references = [list(islice(flat, len(texts))) for texts in references]
    if not any(text.split() for texts in references for text in texts):
        raise InputError("the references hold no words, only punctuation or symbols")
    systems = [to_tokens(captions) for captions in systems]
    scorer = FastScorer(references)
    results = [scorer.score(captions) for captions in systems]
    if not fast:
        results = official_scores(references, systems, [result.per_image for result in results])
    return [
        Evaluation(
            {metric: result.corpus.get(metric) for metric in METRICS}
            | {"CIDEr_shuffled": scorer.shuffled_cider(captions)},
            result.per_image,
        )
        for captions, result in zip(systems, results, strict=True)
    ]


def signature(
    references: Sequence[Sequence[str]], fast: bool, details: Mapping[str, str] | None = None
) -> str:
    """What two scores must share to be compared, as `name:value` fields."""
    if fast:
        scorer, tokeniser = f"fast-{version('attncap')} (no METEOR)", "ptb-python"
    else:
        scorer, tokeniser = f"pycocoevalcap-{version('pycocoevalcap')}", "ptb-stanford-3.4.1"
    in_any_order = json.dumps(sorted(sorted(texts) for texts in references))
    digest = hashlib.sha256(in_any_order.encode()).hexdigest()[:8]
    fields = {
        "scorer": scorer,
        "tokeniser": tokeniser,
        "images": str(len(references)),
        "references": f"{sum(map(len, references))}@{digest}",
        **(details or {}),
    }
    return "|".join(f"{name}:{value}" for name, value in fields.items())


def _fast_tokens(captions: Sequence[str]) -> list[str]:
    return [spaced_tokens(caption) for caption in captions]
