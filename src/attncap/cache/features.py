"""Each photo's features, made once and shared by every experiment of a work folder.

A pack is a shard whose ids are the photos' digests.
"""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

from attncap.cache.store import Origin, Store
from attncap.config.features import FeatureSettings, Weights
from attncap.errors import InputError
from attncap.features.provenance import identify
from attncap.features.store import PACK_SUFFIX, ImageFeatures, Shard, write_shard
from attncap.util.digests import file_digest, note, noting, without_paths

# A kill costs at most one pack. Smaller ones would run a COCO job out of open files.
PHOTOS_IN_A_PACK = 2048

Places = dict[str, tuple[Path, int]]  # a pack and a row, by the photo's digest

log = logging.getLogger(__name__)


def find_or_extract(
    store: Store,
    settings: FeatureSettings,
    photos: Mapping[str, Path],
    extract: Callable[[list[Path]], Generator[ImageFeatures, None, None]],
) -> tuple[Weights, Places]:
    """`photos` are given by their digests."""
    weights, weight_files = identify(settings)
    placeless = without_paths(settings.model_dump(mode="json"), weight_files)
    origin, places = Origin(placeless, weights.digest, store.code), Places()
    chosen = settings.model_dump(exclude_defaults=True)
    for pack in store.candidates("features", origin, chosen, PACK_SUFFIX):
        rows = {photo: row for row, photo in enumerate(_ids(pack)) if photo in photos}
        if rows.keys() - places.keys() and store.take(pack, origin):
            places = {photo: (pack, row) for photo, row in rows.items()} | places

    missing = [photo for photo in photos if photo not in places]
    with noting() as noted, closing(extract([photos[photo] for photo in missing])) as features:
        for start in range(0, len(missing), PHOTOS_IN_A_PACK):
            batch, started = missing[start : start + PHOTOS_IN_A_PACK], time.monotonic()
            pack = store.new_file("features", origin, PACK_SUFFIX)
            items = zip(batch, islice(features, len(batch)), strict=True)
            write_shard(pack, settings, _unchanged(items, photos), len(batch))
            further = {path: state for path, state in noted.items() if path not in weight_files}
            store.seal(pack, further, time.monotonic() - started)
            places |= {photo: (pack, row) for row, photo in enumerate(batch)}
    for pack in store.used:
        note(pack)
    log.info("%d of %d photos were extracted; the rest were stored", len(missing), len(photos))
    return weights, places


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
