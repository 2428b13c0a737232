"""From captions as written to scores, their control and their signature, by either scorer."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from attncap.config.data import TokenKind
from attncap.config.metrics import MetricSettings, resolve_metrics
from attncap.data.scripts import for_treebank
from attncap.data.tokeniser import scoring_tokens
from attncap.errors import InputError
from attncap.metrics.cider import shuffled_cider
from attncap.metrics.metric import References, System
from attncap.metrics.official import official_tokens
from attncap.metrics.statistics import ImageStatistics, columns, measure

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float | None]  # with CIDEr_shuffled; None where not measured
    per_image: ImageStatistics


def evaluate(
    references: Sequence[Sequence[str]],
    systems: Sequence[Sequence[str]],
    fast: bool,
    metrics: Sequence[MetricSettings] = (),
    images: Sequence[Path] | None = None,
    cache: Path | None = None,
    from_model: Mapping[str, Any] | None = None,
    *,
    kind: TokenKind = "ptb",
    training: Sequence[str] = (),
    device: str = "auto",
    names: Sequence[str] = (),
) -> list[Evaluation]:
    """Score each system's captions, one for each image in the references' order."""
    if len(references) == 1:
        log.warning(
            "CIDEr needs a corpus: it weighs words by how few images use them, so one image "
            "alone always scores 0. Score the whole test set at once."
        )

    def to_tokens(captions: Sequence[str]) -> list[str]:
        if kind == "ptb" and not fast:
            return official_tokens(captions)
        return [scoring_tokens(caption, kind) for caption in captions]

    flat = iter(to_tokens([text for texts in references for text in texts]))
    tokens = [list(islice(flat, len(texts))) for texts in references]
    if not any(text.split() for texts in tokens for text in texts):
        raise InputError("the references hold no words, only punctuation or symbols")
    truth = References(references, tokens, not fast, images, cache, training, device, names)
    given = [System(captions, to_tokens(captions), from_model or {}) for captions in systems]
    results = measure(metrics or resolve_metrics(), truth, given)
    return [
        Evaluation(
            dict.fromkeys(columns())
            | result.corpus
            | {"CIDEr_shuffled": shuffled_cider(truth, system.tokens)},
            result.per_image,
        )
        for system, result in zip(given, results, strict=True)
    ]


def signature(
    references: Sequence[Sequence[str]],
    fast: bool,
    details: Mapping[str, str] | None = None,
    kind: TokenKind = "ptb",
) -> str:
    """What two scores must share to be compared, as `name:value` fields."""
    if fast:
        scorer, tokeniser = f"fast-{version('attncap')} (no METEOR)", "ptb-python"
    else:
        scorer, tokeniser = f"pycocoevalcap-{version('pycocoevalcap')}", "ptb-stanford-3.4.1"
    if kind != "ptb":
        tokeniser = kind
    elif any(for_treebank(text) != text for texts in references for text in texts):
        tokeniser += "+scripts"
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


def metric_details(metrics: Sequence[MetricSettings]) -> dict[str, str]:
    """The metrics' own fields of a signature."""
    return {name: value for metric in metrics for name, value in metric.signature().items()}
