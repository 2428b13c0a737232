"""Each photo's features, made once and shared by every experiment of a work folder.

A pack is a shard whose ids are the photos' digests. Its folder is named by the extractor's key.
"""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

from attncap.config.features import FeatureSettings
from attncap.errors import InputError
from attncap.features.store import PACK_SUFFIX, ImageFeatures, Shard, write_shard
from attncap.util.digests import PRESENT, digest, file_digest, note

# A kill costs at most one pack. Smaller ones would run a COCO job out of open files.
PHOTOS_IN_A_PACK = 2048

log = logging.getLogger(__name__)


def find_or_extract(
    folder: Path,
    settings: FeatureSettings,
    photos: Mapping[str, Path],
    extract: Callable[[list[Path]], Generator[ImageFeatures, None, None]],
) -> dict[str, tuple[Path, int]]:
    """The pack and the row of each of `photos`, which are given by their digests."""
    places: dict[str, tuple[Path, int]] = {}
    for pack in sorted(folder.glob(f"*{PACK_SUFFIX}")):
        places |= {photo: (pack, row) for row, photo in enumerate(_ids(pack)) if photo in photos}
    missing = [photo for photo in photos if photo not in places]
    with closing(extract([photos[photo] for photo in missing])) as features:
        for start in range(0, len(missing), PHOTOS_IN_A_PACK):
            own = missing[start : start + PHOTOS_IN_A_PACK]
            pack = folder / f"{digest(own)}{PACK_SUFFIX}"
            items = zip(own, islice(features, len(own)), strict=True)
            write_shard(pack, settings, _unchanged(items, photos), len(own))
            places |= {photo: (pack, row) for row, photo in enumerate(own)}
    for pack in {pack for pack, _ in places.values()}:
        note(pack, PRESENT)
    log.info("%d of %d photos were extracted; the rest were stored", len(missing), len(photos))
    return places


def _ids(pack: Path) -> list[str]:
    try:
        return Shard(pack).ids
    except InputError as error:
        log.warning("%s; its photos are extracted again", error)
        return []


def _unchanged(
    items: Iterator[tuple[str, ImageFeatures]], photos: Mapping[str, Path]
) -> Iterator[tuple[str, ImageFeatures]]:
    """Or another photo's features would be stored under this digest for good."""
    for photo, features in items:
        if file_digest(photos[photo]) != photo:
            raise InputError(f"{photos[photo]}: changed during the run; run the command again")
        yield photo, features
