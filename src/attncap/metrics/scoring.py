"""Scoring anyone's captions, from files or from mappings."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from attncap.config.data import TokenKind
from attncap.config.metrics import MetricSettings, resolve_metrics
from attncap.config.plugins import load_plugins
from attncap.data.captions import CaptionedImage, read_captions, read_predictions
from attncap.data.captions.markers import remove_markers
from attncap.data.captions.rows import ReadError, Row, caption_texts, identifier
from attncap.data.image_files import find_images
from attncap.data.tokeniser import choose_tokens
from attncap.errors import InputError
from attncap.metrics.evaluation import Evaluation, evaluate, metric_details, signature
from attncap.metrics.pairing import ImageMatcher
from attncap.util.text import some

log = logging.getLogger(__name__)

Captions = str | os.PathLike[str] | Mapping[Any, Any]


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
) -> dict[str, Any]:
    """Score one caption for each image against that image's references.

    Each argument is a caption file or a mapping from image to caption(s). The result holds
    pycocoevalcap's keys on its 0-1 scale, `CIDEr_shuffled`, `images` and `signature`. With `fast`
    no Java is needed, and METEOR is left out. `metrics` names further ones, as in a config.
    CLIPScore needs the folder of `images`, and the share of novel captions the `training` ones.
    `tokens` is ptb, whitespace or characters; unset, it follows the references' script.
    """
    load_plugins(plugins)
    file = None
    if isinstance(references, str | os.PathLike):
        file = read_captions(Path(references), role="references")
        captioned = file.images
    else:
        captioned = _reference_images(references)
    pairs: Sequence[tuple[str, str]]
    if isinstance(predictions, str | os.PathLike):
        source, pairs = os.fspath(predictions), read_predictions(Path(predictions), None, file)
    else:
        source = "predictions"
        pairs = [(name, text) for name, texts in _entries(predictions, source) for text in texts]
    (evaluation,), signed = score_systems(
        captioned,
        [(source, pairs)],
        fast,
        resolve_metrics(metrics),
        folder=None if images is None else Path(images),
        training=None if training is None else _read(training),
        tokens=tokens,
    )
    return summary(evaluation, signed)


def score_systems(
    images: Sequence[CaptionedImage],
    systems: Sequence[tuple[str, Sequence[tuple[str, str]]]],
    fast: bool,
    metrics: Sequence[MetricSettings] = (),
    *,
    tokens: TokenKind | None = None,
    folder: Path | None = None,
    training: Sequence[CaptionedImage] | None = None,
) -> tuple[list[Evaluation], str]:
    """Score named lists of (image, caption) on the images that they cover; also sign the scores."""
    matcher = ImageMatcher([[image.id, image.file or image.id] for image in images])
    matched = [matcher.match(pairs, source) for source, pairs in systems]
    first = systems[0][0]
    for (source, _), captions in zip(systems, matched, strict=True):
        if odd := sorted(captions.keys() ^ matched[0].keys()):
            raise InputError(
                f"{source} and {first} must caption the same images to be compared, but only one "
                f"of them has: {some(images[i].id for i in odd)}"
            )
    covered = sorted(matched[0])
    splits = {images[i].split for i in covered}
    # The other splits of a file such as Karpathy's are not missing; the rest of this one is.
    missing = [im.id for i, im in enumerate(images) if im.split in splits and i not in matched[0]]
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
    )
    named = "+".join(sorted(split for split in splits if split))
    details = ({"split": named} if named else {}) | metric_details(metrics)
    return evaluations, signature(references, fast, details, kind)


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


def _entries(mapping: Mapping[Any, Any], source: str) -> list[tuple[str, list[str]]]:
    """A mapping's names and captions, checked and cleaned as a file's would be."""
    if not isinstance(mapping, Mapping):
        raise InputError(
            f"{source}: expected a path, or a mapping from image to caption, "
            f"not {type(mapping).__name__}"
        )
    rows = []
    for key, value in mapping.items():
        where = f"key {key!r:.80}"
        name = str(key) if isinstance(key, Integral | Path) else key
        texts = list(value) if isinstance(value, tuple) else value
        try:
            rows.append(Row(where, identifier(name, where), None, caption_texts(texts, where)))
        except ReadError as error:
            raise InputError(f"{source}: {error}") from error
    for note in remove_markers(rows):
        log.warning("%s: %s", source, note)
    return [(row.id, row.captions) for row in rows]
