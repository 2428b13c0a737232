"""Scoring one model's captions."""

import logging
from pathlib import Path
from typing import Any, Literal

from attncap.config.metrics import MetricSettings, resolve_metrics
from attncap.data.dataset import Dataset, Example, Split, load_captions
from attncap.errors import InputError
from attncap.metrics.evaluation import evaluate, metric_details, signature
from attncap.metrics.java import HOW_TO_GET_JAVA, find_java
from attncap.metrics.pairing import ImageMatcher
from attncap.metrics.score_file import ScoreRecord
from attncap.util.digests import digest
from attncap.util.files import read_json, write_json
from attncap.util.text import some

log = logging.getLogger(__name__)


def fetch(metrics: list[MetricSettings], output: Path) -> None:
    """Download what the metrics need, so that a wrong name stops a run before it trains."""
    for metric in metrics:
        type(metric).implementation.fetch(metric)
    write_json(output, metric_details(metrics))


def score(
    dataset: Path,
    captions: Path,
    run: Path,
    output: Path,
    variant: str,
    seed: int,
    split: Split = "test",
    scorer: Literal["auto", "official", "fast"] = "auto",
    metrics: list[MetricSettings] | None = None,
    follows: str | None = None,
    device: str = "auto",
) -> None:
    """Score the captions of a whole split, and write the score file that the tables read."""
    data = Dataset.load(dataset)
    examples = data.split(split)
    if not examples:
        raise InputError(f"{dataset}: the {split} split has no images")
    texts = _captions_in_order(captions, examples)
    details, training, from_model = _read_run(run)
    training |= {"follows": follows} if follows else {}
    fast = scorer == "fast"
    if scorer == "auto" and find_java() is None:
        fast = True
        log.warning("No Java: the fast scorer leaves METEOR empty. For it, %s.", HOW_TO_GET_JAVA)
    references = [example.references for example in examples]
    photos = [data.image_path(example) for example in examples]
    metrics = metrics or resolve_metrics(from_model.keys())
    seen = [text for e in data.split("train") for text in (*e.references, *e.tokenised)]
    kind = data.tokens.kind
    (result,) = evaluate(
        references,
        [texts],
        fast,
        metrics,
        photos,
        run.parent,
        from_model,
        kind=kind,
        training=seen,
        device=device,
        names=[example.file for example in examples],
    )
    signed = signature(
        references, fast, {"split": split, **metric_details(metrics), **details}, kind
    )
    ids = [example.id for example in examples]
    by_image = digest(list(map(sorted, references)))[:8]
    record = ScoreRecord(
        variant, seed, result.scores, signed, split, ids, result.per_image, training, by_image
    )
    record.save(output)
    shown = [f"{key} {value:.3f}" for key, value in result.scores.items() if value is not None]
    log.info("%s, seed %d: %s", variant, seed, ", ".join(shown))


def _captions_in_order(path: Path, examples: list[Example]) -> list[str]:
    pairs = [(str(image), caption.strip()) for image, caption in load_captions(path)]
    found = ImageMatcher([[str(example.id)] for example in examples]).match(pairs, str(path))
    if missing := [example.id for i, example in enumerate(examples) if i not in found]:
        raise InputError(f"{path}: no caption for {some(missing)}")
    return [found[i] for i in range(len(examples))]


def _read_run(path: Path) -> tuple[dict[str, str], dict[str, Any], dict[str, Any]]:
    stored = read_json(path)
    try:
        return dict(stored["signature"]), dict(stored["training"]), stored.get("from_model", {})
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a run file, with a signature and training") from error
