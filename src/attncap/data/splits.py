"""Deciding which images train, validate and test."""

import hashlib
import logging
import re
from collections.abc import Sequence

from attncap.config.data import SplitSettings
from attncap.data.captions import CaptionedImage
from attncap.data.dataset import Split
from attncap.errors import InputError
from attncap.util.text import some

logger = logging.getLogger(__name__)

# Flickr8k has captions for one such name, which was never an image.
_NOT_AN_IMAGE = re.compile(r".*\.jpg\.\d")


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
