"""Deciding which images train, validate and test."""

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from attncap.config.data import SplitSettings
from attncap.data.captions import CaptionedImage
from attncap.data.dataset import Split
from attncap.data.names import ImageNames
from attncap.errors import InputError
from attncap.util.text import read_text, some

logger = logging.getLogger(__name__)

# Flickr8k has captions for one such name, which was never an image.
_NOT_AN_IMAGE = re.compile(r".*\.jpg\.\d")


def listed_only(images: Sequence[CaptionedImage], listing: Path) -> list[CaptionedImage]:
    """The images that a file names, one on each line, in their own order."""
    names = ImageNames([image.id, image.file or image.id] for image in images)
    lines = enumerate(map(str.strip, read_text(listing).splitlines()), 1)
    found = {(number, name): names.find(name) for number, name in lines if name}
    if not found:
        raise InputError(f"{listing}: it names no image")
    for (number, name), matches in found.items():
        if len(matches) > 1:
            both = " or ".join(images[match].file or images[match].id for match in matches[:2])
            raise InputError(f"{listing}, line {number}: '{name}' could mean {both}")
    if unknown := [f"{name} (line {number})" for (number, name), its in found.items() if not its]:
        raise InputError(
            f"{listing}: {len(unknown):,} of its {len(found):,} names are of no captioned image: "
            f"{some(unknown)}. Give one name or id on each line, with no heading"
        )
    return [images[position] for position in sorted({first for (first,) in found.values()})]


def assign_splits(images: Sequence[CaptionedImage], settings: SplitSettings) -> dict[str, Split]:
    """The split of each image that is used, by id.

    Given splits are kept, and an image without one is left out. A held-out split that the file
    lacks is drawn from the training images.
    """
    splits = {image.id: image.split for image in images if image.split}
    if not splits:
        splits = {image.id: "train" for image in images if not _NOT_AN_IMAGE.fullmatch(image.id)}
    if left_out := [image for image in images if image.id not in splits]:
        logger.warning(
            "Left out %s captions of %s in no split: %s",
            f"{sum(len(image.captions) for image in left_out):,}",
            "1 image" if len(left_out) == 1 else f"{len(left_out):,} images",
            some(image.id for image in left_out),
        )

    shares: dict[Split, float] = {"test": settings.test, "val": settings.val}
    lacking = [split for split in shares if split not in splits.values()]
    pool = [image_id for image_id, split in splits.items() if split == "train"]
    if not pool:
        raise InputError(
            "no image is in the train split; set dataset.split_column to none for seeded splits"
        )
    if not lacking:
        return splits

    # By a digest, so that neither the order of the file nor the version of a library matters.
    pool.sort(key=lambda name: hashlib.sha256(f"{settings.seed}:{name}".encode()).digest())
    fewest = 2 if len(pool) >= 6 else 1  # CIDEr needs more than one image
    available = len(pool)
    for split in lacking:
        count = min(max(round(shares[split] * available), fewest), settings.at_most)
        if count >= len(pool):
            raise InputError(f"{available} images are too few to split into train, val and test")
        splits.update(dict.fromkeys(pool[:count], split))
        del pool[:count]
        logger.info("Drew %s %s images with seed %d", f"{count:,}", split, settings.seed)
    return splits
