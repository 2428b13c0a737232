"""Downloading a data set and preparing it for the other stages."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from attncap.config.data import DatasetSettings, SourceName, SourceSettings, resolve_source
from attncap.data.captions import CaptionedImage, read_captions
from attncap.data.dataset import Dataset, Example, ImageId, Split
from attncap.data.image_files import ImageFile, find_images
from attncap.data.splits import assign_splits, listed_only
from attncap.data.tokeniser import fit_tokens
from attncap.errors import InputError
from attncap.util.files import write_json
from attncap.util.progress import progress

logger = logging.getLogger(__name__)

SKIPPED_FORMAT_VERSION = 1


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
    settings: DatasetSettings, captions: Path, images: Path, output: Path, threads: int = 1
) -> None:
    """Read the captions, settle the splits, and check every image."""
    captioned = read_captions(captions, settings, image_folder=images).images
    if settings.only:
        captioned = listed_only(captioned, settings.only.expanduser())
    splits = assign_splits(captioned, settings.splits)
    used = [image for image in captioned if image.id in splits]
    files = find_images(images, [i.file or i.id for i in used], settings.image_check, threads)
    _refuse_shared_files(captions, used, files, splits)
    bad = [file for file in files if file.problem]
    if bad:
        _refuse_or_warn(bad, len(files), images, settings.skip_bad_images)

    texts = [text for image in used if splits[image.id] == "train" for text in image.captions]
    tokens = fit_tokens(texts, settings.tokens, settings.case_and_punctuation)
    pairs = list(zip(used, files, strict=True))
    examples = [
        Example(
            _typed(image.id),
            file.file,
            splits[image.id],
            image.captions,
            image.training_tokens(tokens),
            file.digest,
        )
        for image, file in progress(pairs, "Tokenising", unit="image")
        if file.file and not file.problem
    ]
    sizes = Counter(example.split for example in examples)
    if empty := [split for split in get_args(Split) if not sizes[split]]:
        raise InputError(f"{images}: no readable image is left in the {empty[0]} split")

    record = output.with_suffix(".skipped.json")
    record.unlink(missing_ok=True)
    if bad:
        skipped = [{"image": file.name, "problem": file.problem} for file in bad]
        write_json(record, {"format_version": SKIPPED_FORMAT_VERSION, "skipped": skipped}, indent=1)
        logger.warning("The skipped images are listed in %s", record)
    Dataset(settings.name, images.absolute(), examples, tokens).save(output)
    counts = ", ".join(f"{sizes[split]:,} {split}" for split in get_args(Split))
    logger.info("Prepared %s: %s images", settings.name, counts)


def _typed(image_id: str) -> ImageId:
    """COCO's tools want its ids as numbers; 007 must stay as it is."""
    return int(image_id) if re.fullmatch("0|[1-9][0-9]{0,14}", image_id) else image_id


def _refuse_shared_files(
    captions: Path,
    images: Sequence[CaptionedImage],
    files: Sequence[ImageFile],
    splits: dict[str, Split],
) -> None:
    """One file under two names could be trained on and tested on."""
    owners: dict[str, str] = {}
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
