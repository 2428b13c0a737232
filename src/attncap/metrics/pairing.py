"""Pairing predictions with the images of the references."""

from collections import Counter
from collections.abc import Iterable, Sequence

from attncap.data.names import ImageNames
from attncap.errors import InputError
from attncap.util.text import some


class ImageMatcher:
    def __init__(self, names: Sequence[Sequence[str]]) -> None:
        """`names[i]` holds image i's id and then any other name, such as its file's."""
        self._ids, self._names = [aliases[0] for aliases in names], ImageNames(names)
        self._by_id = {name: [image] for image, name in enumerate(self._ids)}

    def match(self, predictions: Iterable[tuple[str, str]], source: str) -> dict[int, str]:
        """Captions by image position. Every prediction that cannot be placed is an error."""
        captions: dict[int, str] = {}
        times: Counter[int] = Counter()
        unknown, ambiguous = [], []
        for name, caption in predictions:
            images = self._by_id.get(name) or self._names.find(name)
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
