"""Finding copies of a photo, also when they were resized or saved again.

A perceptual hash proposes pairs, and where both photos are at hand their pixels decide. Crops and
mirror images are not found.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from attncap.data.dataset import HASH_BYTES
from attncap.data.images import use_image
from attncap.util.digests import file_digest

HASH_SIDE = 16  # for HASH_BYTES
MOST_BITS_APART = 32  # of 256; unrelated photos are 128 apart
# Close hashes nearly always share this many bytes in a row, and others nearly never do.
_SHARED_BYTES = 3
# In grey levels. The hash of a flatter picture is noise, so only its bytes count.
_LEAST_CONTRAST = 2
# No pixel of two copies differs by more, once both are this small.
_THUMBNAIL_SIDE, _MOST_LEVELS_APART = 32, 50


def fingerprint(photo: Path) -> bytes:
    """Its pHash, of HASH_BYTES."""
    import imagehash

    def of(image: Image.Image) -> bytes:
        grey = image.convert("L").resize((4 * HASH_SIDE,) * 2, Image.Resampling.BILINEAR)
        if np.std(np.asarray(grey)) < _LEAST_CONTRAST:
            return file_digest(photo).encode()[:HASH_BYTES]
        return np.packbits(imagehash.phash(grey, HASH_SIDE).hash).tobytes()

    return use_image(photo, of, at_least=8 * HASH_SIDE)


def as_rows(fingerprints: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, HASH_BYTES)


def _close_pairs(hashes: np.ndarray, others: np.ndarray) -> Iterator[tuple[int, int]]:
    """A row of each, perhaps more than once. It takes time in step with their number."""
    weights = 256 ** np.arange(_SHARED_BYTES)
    for start in range(HASH_BYTES - _SHARED_BYTES + 1):
        keys, other_keys = (h[:, start : start + _SHARED_BYTES] @ weights for h in (hashes, others))
        order = np.argsort(other_keys, kind="stable")
        low, high = (np.searchsorted(other_keys[order], keys, side) for side in ("left", "right"))
        for row in np.flatnonzero(high - low > (hashes is others)):  # its own row is no match
            rivals = order[low[row] : high[row]]
            apart = np.unpackbits(others[rivals] ^ hashes[row], axis=1).sum(1)
            yield from ((int(row), int(rival)) for rival in rivals[apart <= MOST_BITS_APART])


def known_among(hashes: np.ndarray, known: np.ndarray) -> set[int]:
    """The rows of `hashes` that are close to one of `known`."""
    return {row for row, _ in _close_pairs(hashes, np.unique(known, axis=0))}


def copy_groups(photos: Sequence[Path], hashes: np.ndarray) -> list[list[int]]:
    """The positions of the photos that are copies of one another, in groups of two or more."""
    by_content = defaultdict(list)
    for position, photo in enumerate(photos):
        by_content[file_digest(photo)].append(position)
    groups = list(by_content.values())
    firsts = [group[0] for group in groups]

    @lru_cache(maxsize=4096)
    def thumbnail(row: int) -> np.ndarray:
        size, way = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR
        return use_image(
            photos[firsts[row]], lambda image: np.asarray(image.resize(size, way), "i2")
        )

    leaders = list(range(len(groups)))

    def leader(row: int) -> int:
        while leaders[row] != row:
            row = leaders[row]
        return row

    distinct = hashes[firsts]
    for one, other in sorted({(a, b) for a, b in _close_pairs(distinct, distinct) if a < b}):
        is_new = leader(one) != leader(other)
        if is_new and np.abs(thumbnail(one) - thumbnail(other)).max() <= _MOST_LEVELS_APART:
            leaders[leader(other)] = leader(one)
    joined = defaultdict[int, list[int]](list)
    for row, group in enumerate(groups):
        joined[leader(row)] += group
    return sorted(sorted(group) for group in joined.values() if len(group) > 1)
