"""Deciding which images train, validate and test."""

import hashlib
import logging
import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import get_args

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


def in_a_split(images: Sequence[CaptionedImage]) -> list[CaptionedImage]:
    """Where a file gives splits, an image without one is left out."""
    used = [image for image in images if image.split]
    used = used or [image for image in images if not _NOT_AN_IMAGE.fullmatch(image.id)]
    ids = {image.id for image in used}
    if left_out := [image for image in images if image.id not in ids]:
        logger.warning(
            "Left out %s captions of %s in no split: %s",
            f"{sum(len(image.captions) for image in left_out):,}",
            "1 image" if len(left_out) == 1 else f"{len(left_out):,} images",
            some(image.id for image in left_out),
        )
    return used


def leaking_copies(given: Mapping[str, Split], copies: Iterable[list[str]]) -> dict[str, str]:
    """Each image that is a copy of one in a later split, with that one."""
    order, leaking = get_args(Split), dict[str, str]()
    for group in copies:
        latest = max(group, key=lambda image: order.index(given[image]))
        leaking |= {image: latest for image in group if given[image] != given[latest]}
    return leaking


def draw_splits(
    given: Mapping[str, Split],
    settings: SplitSettings,
    copies: Iterable[list[str]] = (),
    seen: Collection[str] = (),
    digests: Mapping[str, str] | None = None,
) -> dict[str, Split]:
    """Add a held-out split that `given` lacks, drawn from its training images.

    Each group of `copies` stays together, and the `seen` images stay in training. The photos'
    `digests` tell namesakes apart.
    """
    splits = dict(given)
    shares: dict[Split, float] = {"test": settings.test, "val": settings.val}
    lacking = [split for split in shares if split not in splits.values()]
    if not (training := [image for image, split in splits.items() if split == "train"]):
        raise InputError(
            "no image is in the train split; set dataset.split_column to none for seeded splits"
        )
    if not lacking:
        return splits

    def lot(image: str) -> tuple[bytes, str]:
        """Neither the file's order, nor a folder in the name, nor a library's version matters."""
        name = PureWindowsPath(image).name  # which knows both slashes
        return hashlib.sha256(f"{settings.seed}:{name}".encode()).digest(), (digests or {}).get(
            image, ""
        )

    in_training = ([image for image in group if splits.get(image) == "train"] for group in copies)
    group_of = {image: tuple(group) for group in in_training for image in group}
    groups = dict.fromkeys(group_of.get(image, (image,)) for image in sorted(training, key=lot))
    pool = deque(group for group in groups if not any(image in seen for image in group))
    fewest, remaining = (2 if len(training) >= 6 else 1), len(groups)  # CIDEr needs two images
    for split in lacking:
        count = min(max(round(shares[split] * len(training)), fewest), settings.at_most)
        drawn: list[str] = []
        while len(drawn) < count and pool and remaining > 1:
            drawn += pool.popleft()
            remaining -= 1
        if len(drawn) < count:
            unseen = f", {len(seen):,} of them learnt by the model of `from`," if seen else ""
            raise InputError(
                f"{len(groups):,} different images{unseen} are too few to split into train, val "
                "and test"
            )
        splits.update(dict.fromkeys(drawn, split))
        logger.info("Drew %s %s images with seed %d", f"{len(drawn):,}", split, settings.seed)
    return splits
