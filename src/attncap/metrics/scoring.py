"""Scoring anyone's captions, from files or from mappings."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from attncap.config.data import CaptionOptions, TokenKind
from attncap.config.metrics import MetricSettings, resolve_metrics
from attncap.config.plugins import load_plugins
from attncap.data.captions import CaptionedImage, read_captions, read_predictions
from attncap.data.captions.cleaning import remove_markers
from attncap.data.captions.columns import Role
from attncap.data.captions.records import read_pairs
from attncap.data.captions.rows import ReadError
from attncap.data.dataset import Split
from attncap.data.image_files import find_images
from attncap.data.tokeniser import choose_tokens
from attncap.errors import InputError
from attncap.metrics.evaluation import Evaluation, evaluate, metric_details, signature
from attncap.metrics.pairing import ImageMatcher, merge_references
from attncap.util.text import some

log = logging.getLogger(__name__)

Captions = str | os.PathLike[str] | Mapping[Any, Any]
ScoredSplit = Split | Literal["all"]


def score(
    references: Captions,
    predictions: Captions,
    fast: bool = False,
    metrics: Iterable[str] | Mapping[str, Any] = (),
    plugins: Iterable[str | os.PathLike[str]] = (),
    *,
    tokens: TokenKind | None = None,
    images: str | os.PathLike[str] | None = None,
    training: Captions | None = None,
    split: ScoredSplit | None = None,
) -> dict[str, Any]:
    """Score one caption for each image against that image's references.

    Each argument is a caption file or a mapping from image to caption(s). The result holds
    pycocoevalcap's keys on its 0-1 scale, `CIDEr_shuffled`, `images` and `signature`. With `fast`
    no Java is needed, and METEOR is left out. `metrics` names further ones, as in a config.
    CLIPScore needs the folder of `images`, and the share of novel captions the `training` ones.
    `tokens` is ptb, whitespace or characters; unset, it follows the references' script.
    `split` is train, val, test or all; unset, predictions for several splits are scored on test.
    """
    load_plugins(plugins)
    if isinstance(references, str | os.PathLike):
        captioned, folders = read_references([Path(references)]), [Path(references).parent]
    else:
        captioned, folders = _reference_images(references), []
    pairs: Sequence[tuple[str, str]]
    if isinstance(predictions, str | os.PathLike):
        source, pairs = os.fspath(predictions), read_predictions(Path(predictions), None, captioned)
    else:
        source = "predictions"
        pairs = [
            (name, text) for name, texts in _entries(predictions, "predictions") for text in texts
        ]
    (evaluation,), signed = score_systems(
        captioned,
        [(source, pairs)],
        fast,
        [metric.located(folders) for metric in resolve_metrics(metrics)],
        folder=None if images is None else Path(images),
        training=None if training is None else _read(training),
        tokens=tokens,
        split=split,
    )
    return summary(evaluation, signed)


def read_references(
    paths: Sequence[Path], options: CaptionOptions | None = None
) -> list[CaptionedImage]:
    """With the images that have no caption, since a prediction may name one."""
    files = {str(path): read_captions(path, options, "references") for path in paths}
    return merge_references([(path, f.images + f.uncaptioned) for path, f in files.items()])


def score_systems(
    images: Sequence[CaptionedImage],
    systems: Sequence[tuple[str, Sequence[tuple[str, str]]]],
    fast: bool,
    metrics: Sequence[MetricSettings] = (),
    *,
    tokens: TokenKind | None = None,
    folder: Path | None = None,
    training: Sequence[CaptionedImage] | None = None,
    split: ScoredSplit | None = None,
) -> tuple[list[Evaluation], str]:
    """Score named lists of (image, caption) on the images that they cover; also sign the scores."""
    matcher, first = ImageMatcher.of(images), systems[0][0]
    matched = [matcher.match(pairs, source) for source, pairs in systems]
    scored = _scored_images(images, sorted(set().union(*matched)), split, first)
    matched = [{i: captions[i] for i in scored if i in captions} for captions in matched]
    for (source, _), captions in zip(systems, matched, strict=True):
        if odd := sorted(captions.keys() ^ matched[0].keys()):
            raise InputError(
                f"{source} and {first} must caption the same images to be compared, but only one "
                f"of them has: {some(images[i].id for i in odd)}"
            )
    covered = sorted(matched[0])
    splits = {images[i].split for i in covered}
    # The other splits of a file such as Karpathy's are not missing; the rest of this one is.
    missing = [
        image.id
        for i, image in enumerate(images)
        if image.captions and image.split in splits and i not in matched[0]
    ]
    if missing:
        log.warning(
            "%s: scoring %d of %d images; there is no prediction for %s",
            first,
            len(covered),
            len(covered) + len(missing),
            some(missing),
        )
    for (source, _), captions in zip(systems, matched, strict=True):
        if empty := [images[i].id for i in covered if not captions[i]]:
            log.warning("%s: empty captions count as wrong: %s", source, some(empty))
        if all(captions[i] in images[i].captions for i in covered):
            log.warning("%s: every caption is one of its references, word for word", source)
    references = [images[i].captions for i in covered]
    kind = choose_tokens([text for texts in references for text in texts], tokens)
    trained_on = [image for image in training or images if image.split == "train"] or training
    evaluations = evaluate(
        references,
        [[system[i] for i in covered] for system in matched],
        fast,
        metrics,
        images=_photos(folder, [images[i] for i in covered]) if folder else None,
        training=[caption for image in trained_on or () for caption in image.captions],
        kind=kind,
        names=[images[i].file or images[i].id for i in covered],
    )
    named = "+".join(sorted(filter(None, splits)))
    details = ({"split": named} if named else {}) | metric_details(metrics)
    return evaluations, signature(references, fast, details, kind)


def _scored_images(
    images: Sequence[CaptionedImage], predicted: list[int], split: ScoredSplit | None, source: str
) -> list[int]:
    """Of the predicted images, those that have references and are in the split to score."""
    if bare := [images[i].id for i in predicted if not images[i].captions]:
        log.warning("%s: left out images that have no reference: %s", source, some(bare))
    if not (predicted := [i for i in predicted if images[i].captions]):
        raise InputError(f"{source}: none of its images has a reference")
    splits = sorted({images[i].split or "no split" for i in predicted})
    if split == "all" or (split is None and len(splits) == 1):
        return predicted
    wanted, option = split or "test", "choose with --split (split= in Python)"
    if not (chosen := [i for i in predicted if images[i].split == wanted]):
        raise InputError(
            f"{source}: its images are in {some(splits)}, and none is in the {wanted} split; "
            f"{option}"
        )
    if split is None:
        message = "%s: its images are in %s; scoring the %d of test. For others, %s"
        log.warning(message, source, some(splits), len(chosen), option)
    return chosen


def _photos(folder: Path, images: Sequence[CaptionedImage]) -> list[Path]:
    found = find_images(folder, [image.file or image.id for image in images], "quick")
    if faults := [f"{image.name} ({image.problem})" for image in found if image.problem]:
        raise InputError(f"{folder}: photos that cannot be used: {some(faults)}")
    return [folder / str(image.file) for image in found]


def summary(evaluation: Evaluation, signed: str) -> dict[str, Any]:
    measured = {key: value for key, value in evaluation.scores.items() if value is not None}
    return {**measured, "images": len(evaluation.per_image), "signature": signed}


def _read(captions: Captions) -> list[CaptionedImage]:
    if isinstance(captions, str | os.PathLike):
        return read_captions(Path(captions)).images
    return _reference_images(captions)


def _reference_images(references: Mapping[Any, Any]) -> list[CaptionedImage]:
    grouped: dict[str, list[str]] = {}
    for name, texts in _entries(references, "references"):
        grouped.setdefault(name, []).extend(filter(None, texts))
    if not grouped:
        raise InputError("references: holds no captions")
    if bare := [name for name, texts in grouped.items() if not texts]:
        raise InputError(f"references: no caption for {some(bare)}")
    return [CaptionedImage(name, None, texts, None, None) for name, texts in grouped.items()]


def _entries(mapping: Mapping[Any, Any], role: Role) -> list[tuple[str, list[str]]]:
    """A mapping's names and captions, checked and cleaned as a file's would be."""
    if not isinstance(mapping, Mapping):
        raise InputError(
            f"{role}: expected a path, or a mapping from image to caption, "
            f"not {type(mapping).__name__}"
        )
    pairs = [
        (
            f"key {key!r:.80}",
            str(key) if isinstance(key, Integral | Path) else key,
            list(value) if isinstance(value, tuple) else value,
        )
        for key, value in mapping.items()
    ]
    try:
        reading = read_pairs("mapping", pairs, CaptionOptions(), role)
    except ReadError as error:
        raise InputError(
            f"{role}: {error}. In Python, give each image a list of whole captions"
        ) from error
    if reading.broken:
        raise InputError(f"{role}: {reading.broken[0]}")
    for note in reading.notes + remove_markers(reading.rows):
        log.warning("%s: %s", role, note)
    return [(row.id, row.captions) for row in reading.rows]
