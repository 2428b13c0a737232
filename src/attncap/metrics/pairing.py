"""Pairing predictions with the images of the references."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

from attncap.data.captions import CaptionedImage
from attncap.data.names import ImageNames
from attncap.errors import InputError
from attncap.util.text import some

Found = list[list[int]]  # for each name, the positions of the images that it fits


class ImageMatcher:
    def __init__(self, names: Sequence[Sequence[str]]) -> None:
        """`names[i]` holds image i's id and then any other name, the last being its file's."""
        self._names, self._ids = names, [aliases[0] for aliases in names]
        self._images: Sequence[CaptionedImage] = ()

    @classmethod
    def of(cls, images: Sequence[CaptionedImage]) -> Self:
        """A matcher that also knows Karpathy's `imgid`."""
        matcher = cls([image.names for image in images])
        matcher._images = images
        return matcher

    def match(self, predictions: Sequence[tuple[str, str]], source: str) -> dict[int, str]:
        """Captions by image position. Every prediction that cannot be placed is an error."""
        captions: dict[int, str] = {}
        times: Counter[int] = Counter()
        unknown, ambiguous = [], []
        placed = self._find([name for name, _ in predictions], source)
        for (name, caption), images in zip(predictions, placed, strict=True):
            if len(images) == 1:
                times.update(images)
                captions[images[0]] = caption
            elif images:
                ambiguous.append(f"{name} ({' or '.join(self._ids[i] for i in images[:2])})")
            else:
                unknown.append(name)
        faults = {
            f"ids that the references (such as {self._ids[0]}) lack": unknown,
            "ids that fit more than one image": ambiguous,
            "images with more than one prediction": [self._ids[i] for i in times if times[i] > 1],
        }
        if found := [f"{fault}: {some(names)}" for fault, names in faults.items() if names]:
            raise InputError(f"{source}: {'; '.join(found)}")
        if not captions:
            raise InputError(f"{source}: holds no captions")
        return captions

    def _find(self, names: Sequence[str], source: str) -> Found:
        """3 may be an id, an imgid or 3.jpg, but it is the same kind of name throughout a file."""
        by_id = _look_up(names, self._ids)
        if all(by_id):
            return by_id
        files = ImageNames(aliases[-1:] for aliases in self._names)
        by_file = list(map(files.find, names))
        by_imgid = _look_up(names, [image.imgid for image in self._images])
        if all(by_imgid) and by_imgid != by_file:
            # Any small numbers fit some imgids, so only a whole split shows which are meant.
            whole = [found for found in (by_imgid, by_file) if self._is_whole_splits(found)]
            if len(whole) != 1:
                raise InputError(
                    f"{source}: its ids, such as {some(names, 3)}, may or may not be the "
                    "references' imgid; say which with --image-column imgid or "
                    "--image-column filename, or give file names in place of the ids"
                )
            return whole[0]
        if all(by_file):
            return by_file
        any_name = ImageNames(self._names)
        return [found or any_name.find(name) for name, found in zip(names, by_id, strict=True)]

    def _is_whole_splits(self, found: Found) -> bool:
        covered = {position for positions in found for position in positions}
        splits = {self._images[position].split for position in covered}
        return all(found) and len(covered) == sum(image.split in splits for image in self._images)


def _look_up(names: Sequence[str], keys: Iterable[str | None]) -> Found:
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return [positions.get(name, []) for name in names]


def merge_references(files: Sequence[tuple[str, Sequence[CaptionedImage]]]) -> list[CaptionedImage]:
    """The images of several named files, each with the captions that all the files give it."""
    merged = list(files[0][1])
    for source, images in files[1:]:
        earlier = ImageNames([image.file or image.id] for image in merged)
        by_id = _look_up([image.id for image in images], [image.id for image in merged])
        for image, same_id in zip(images, by_id, strict=True):
            # Two files may each number their images from 0, so file names decide if both have them.
            same_id = [n for n in same_id if not (image.file and merged[n].file)]
            found = same_id or earlier.find(image.file or image.id)
            if not found:
                merged.append(image)
                continue
            first, name = merged[found[0]], image.file or image.id
            if len(found) > 1:
                both = " or ".join(merged[n].file or merged[n].id for n in found[:2])
                raise InputError(f"{source}: {name} could be {both} of the earlier references")
            if first.split and image.split and first.split != image.split:
                raise InputError(
                    f"{source}: {name} is in two splits, {first.split} and {image.split}"
                )
            is_repeat = len(image.captions) > 1 and set(image.captions) <= set(first.captions)
            merged[found[0]] = replace(
                first,
                file=first.file or image.file,
                captions=first.captions if is_repeat else first.captions + image.captions,
                tokenised=None,
                split=first.split or image.split,
            )
    return merged
