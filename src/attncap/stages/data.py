"""Downloading a data set and preparing it for the other stages."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from attncap.config.data import (
    DatasetSettings,
    SourceName,
    SourceSettings,
    TokenSettings,
    resolve_source,
)
from attncap.data.captions import CaptionedImage, read_captions
from attncap.data.copies import as_rows, copy_groups, known_among
from attncap.data.dataset import Dataset, Example, ImageId, Split
from attncap.data.image_files import ImageFile, find_images
from attncap.data.splits import draw_splits, in_a_split, leaking_copies, listed_only
from attncap.data.tokeniser import fit_tokens
from attncap.errors import InputError
from attncap.util.files import write_json
from attncap.util.progress import progress
from attncap.util.text import some

logger = logging.getLogger(__name__)

LIST_FORMAT_VERSION = 1


def download(name: SourceName, output: Path, source: SourceSettings | None = None) -> None:
    """Fetch a source to archives/NAME.zip, beside the folder `output`, and unpack it as `output`.

    The archive is no rule's output, so Snakemake leaves it alone and a failed job resumes.
    """
    from attncap.data.archives import unpack
    from attncap.data.download import bytes_fetched, fetch, require_space

    if output.is_dir() and any(output.iterdir()):
        logger.info("%s is already there, and is left as it is", output)
        return
    source = resolve_source(name, source)
    archive = output.parent / "archives" / f"{name}.zip"
    if source.bytes is not None:
        # Photos do not compress, so unpacking takes as much room again.
        needed = 2 * source.bytes - bytes_fetched(archive)
        require_space(output.parent, needed, f"downloading and unpacking {name}")
    fetch(str(source.url), archive, size=source.bytes, sha256=source.sha256, md5=source.md5)
    unpack(archive, output)
    logger.info("Unpacked %s to %s; %s can now be deleted", name, output, archive)


def prepare(
    settings: DatasetSettings,
    captions: Path,
    images: Path,
    output: Path,
    threads: int = 1,
    start: Path | None = None,
) -> None:
    """Read the captions, check every image, and settle the splits.

    `start` is a trained model, which is not to be scored on photos that it learnt from.
    """
    used = _captioned(settings, captions, images)
    given: dict[str, Split] = {image.id: image.split or "train" for image in used}
    whole, bad = _checked_files(settings, captions, images, used, threads)

    ids, paths = list(whole), [images / str(file.file) for file in whole.values()]
    hashes = as_rows(file.fingerprint for file in whole.values())
    copies = [[ids[row] for row in group] for group in copy_groups(paths, hashes)]
    seen = {ids[row] for row in known_among(hashes, _photos_of(start))} if start else set()
    left_out = _leaks(settings.name, given, copies, seen)
    splits = draw_splits(
        {image: split for image, split in given.items() if image not in left_out},
        settings.splits,
        copies,
        seen,
        {image: file.digest for image, file in whole.items()},
    )

    texts = [text for image in used if splits.get(image.id) == "train" for text in image.captions]
    tokens = fit_tokens(texts, settings.tokens, settings.case_and_punctuation)
    examples = [
        _example(image, whole[image.id], splits[image.id], tokens)
        for image in progress(used, "Tokenising", unit="image")
        if image.id in splits and image.id in whole
    ]
    sizes = Counter(example.split for example in examples)
    if empty := [split for split in get_args(Split) if not sizes[split]]:
        raise InputError(f"{images}: no usable image is left in the {empty[0]} split")

    _write_skipped(output, bad, left_out)
    _write_list(output.with_suffix(".copies.json"), "copies", copies, logging.INFO)
    Dataset(settings.name, images.absolute(), examples, tokens).save(output)
    counts = ", ".join(f"{sizes[split]:,} {split}" for split in get_args(Split))
    logger.info("Prepared %s: %s images", settings.name, counts)


def prepare_test_set(
    settings: DatasetSettings,
    captions: Path,
    images: Path,
    trained_on: Path,
    output: Path,
    threads: int = 1,
    start: Path | None = None,
) -> None:
    """Another data set's test photos, or all if it has no splits, less any that models learn."""
    used = [i for i in _captioned(settings, captions, images) if i.split in ("test", None)]
    if not used:
        raise InputError(f"{captions}: none of its images is in the test split")
    whole, bad = _checked_files(settings, captions, images, used, threads)
    data, ids = Dataset.load(trained_on), list(whole)
    learnt = as_rows(bytes.fromhex(example.fingerprint) for example in data.learnt_from)
    learnt = np.concatenate([learnt, _photos_of(start)]) if start else learnt
    rows = known_among(as_rows(file.fingerprint for file in whole.values()), learnt)
    left_out = {ids[row]: "the experiment's models learn from it" for row in sorted(rows)}
    if left_out:
        logger.warning(
            "Left out %d photos that the models learn from: %s", len(rows), some(left_out)
        )
    kept = [image for image in used if image.id in whole and image.id not in left_out]
    if not kept:
        raise InputError(f"{captions}: no test photo is left that the models do not learn from")
    examples = [_example(image, whole[image.id], "test", data.tokens) for image in kept]
    _write_skipped(output, bad, left_out)
    Dataset(settings.name, images.absolute(), examples, data.tokens).save(output)
    logger.info("Prepared %s: %s test images", output.parent.name, f"{len(examples):,}")


def _captioned(settings: DatasetSettings, captions: Path, images: Path) -> list[CaptionedImage]:
    captioned = read_captions(captions, settings, image_folder=images).images
    if settings.only:
        captioned = listed_only(captioned, settings.only.expanduser())
    return in_a_split(captioned)


def _checked_files(
    settings: DatasetSettings,
    captions: Path,
    folder: Path,
    images: list[CaptionedImage],
    threads: int,
) -> tuple[dict[str, ImageFile], list[ImageFile]]:
    """The usable files by their images' ids, and the others."""
    names = [image.file or image.id for image in images]
    files = find_images(folder, names, settings.image_check, threads, hashed=True)
    _refuse_shared_files(captions, images, files)
    if bad := [file for file in files if file.problem]:
        _refuse_or_warn(bad, len(files), folder, settings.skip_bad_images)
    return {i.id: file for i, file in zip(images, files, strict=True) if not file.problem}, bad


def _example(
    image: CaptionedImage, file: ImageFile, split: Split, tokens: TokenSettings
) -> Example:
    texts = image.captions, image.training_tokens(tokens)
    of_photo = file.digest, file.fingerprint.hex(), image.imgid or ""
    return Example(_typed(image.id), str(file.file), split, *texts, *of_photo)


def _photos_of(start: Path) -> np.ndarray:
    from attncap.models.file import ModelFile

    if not len(photos := ModelFile.load(start).photos):
        logger.warning("%s does not record its training photos, so they cannot be held out", start)
    return photos


def _leaks(
    dataset: str, given: dict[str, Split], copies: list[list[str]], seen: set[str]
) -> dict[str, str]:
    """The images of the given splits that must be left out, each with the reason."""
    reasons = {}
    if leaking := leaking_copies(given, copies):
        pairs = some(f"{image} ({given[image]}) = {o} ({given[o]})" for image, o in leaking.items())
        if dataset == "custom":
            reasons = {image: f"a copy of {o} ({given[o]})" for image, o in leaking.items()}
            logger.warning("Left out %d copies of held-out photos: %s", len(leaking), pairs)
        else:  # or its scores could not be set beside published ones
            message = "Note: the published splits stay, with %d copies of held-out photos: %s"
            logger.info(message, len(leaking), pairs)
    if learnt := [image for image in given if image in seen and given[image] != "train"]:
        message = "Left out %d held-out photos that the model of `from` was trained on: %s"
        logger.warning(message, len(learnt), some(learnt))
    return reasons | dict.fromkeys(learnt, "the model of `from` was trained on it")


def _write_skipped(output: Path, bad: list[ImageFile], left_out: dict[str, str]) -> None:
    skipped = {file.name: file.problem for file in bad} | left_out
    listed = [{"image": image, "problem": problem} for image, problem in skipped.items()]
    _write_list(output.with_suffix(".skipped.json"), "skipped", listed, logging.WARNING)


def _write_list(path: Path, key: str, items: list[Any], level: int) -> None:
    path.unlink(missing_ok=True)
    if items:
        write_json(path, {"format_version": LIST_FORMAT_VERSION, key: items}, indent=1)
        logger.log(level, "The list of %s is in %s", key.replace("skipped", "skipped images"), path)


def _typed(image_id: str) -> ImageId:
    """COCO's tools want its ids as numbers; 007 must stay as it is."""
    return int(image_id) if re.fullmatch("0|[1-9][0-9]{0,14}", image_id) else image_id


def _refuse_shared_files(
    captions: Path, images: Sequence[CaptionedImage], files: Sequence[ImageFile]
) -> None:
    """One file under two names could be trained on and tested on."""
    owners, splits = dict[str, str](), {image.id: image.split or "train" for image in images}
    for image, file in zip(images, files, strict=True):
        if file.file and (owner := owners.setdefault(file.file, image.id)) != image.id:
            raise InputError(
                f"{captions}: {owner} ({splits[owner]}) and {image.id} ({splits[image.id]}) are "
                f"the same file, {file.file}; give each image one name, or name the column of "
                "file names in dataset.image_column"
            )


def _refuse_or_warn(bad: Sequence[ImageFile], total: int, folder: Path, skip: bool) -> None:
    if len(bad) == total and all(file.problem == "missing" for file in bad):
        raise InputError(
            f"{folder}: none of the {total:,} images is in this folder or below it "
            f"(the first is {bad[0].name}); set dataset.images to their folder"
        )
    listing = "".join(f"\n  {file.file or file.name}: {file.problem}" for file in bad)
    summary = f"{len(bad):,} of {total:,} images in {folder} cannot be used:{listing}"
    if not skip:
        raise InputError(f"{summary}\nReplace them, or set dataset.skip_bad_images to true.")
    logger.warning("%s", summary)
