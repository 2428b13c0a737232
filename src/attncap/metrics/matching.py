"""Pairing predictions with the images of the references, however each side spells an image."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from attncap.config.data import IMAGE_SUFFIXES
from attncap.data.captions.rows import some
from attncap.errors import InputError

_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d+)")


class ImageMatcher:
    """Finds an image by any of its names, or by a longer or shorter form of one.

    391895, "391895" and "val2014/COCO_val2014_000000391895.jpg" are one image. "cats/1.jpg" and
    "dogs/1.jpg" are two, since neither is short for the other.
    """

    def __init__(self, names: Sequence[Sequence[str]]) -> None:
        """`names[i]` holds image i's id and then any other name, such as its file's."""
        self._ids = [own[0] for own in names]
        self._by_id = {name: image for image, name in enumerate(self._ids)}
        self._by_name: dict[str, set[int]] = {}
        self._by_short_form: dict[str, set[int]] = {}
        for image, own in enumerate(names):
            for name in own:
                self._by_name.setdefault(name.replace("\\", "/"), set()).add(image)
                for form in _short_forms(name):
                    self._by_short_form.setdefault(form, set()).add(image)

    def match(self, predictions: Iterable[tuple[str, str]], source: str) -> dict[int, str]:
        """Captions by image position. Every prediction that cannot be placed is an error."""
        captions: dict[int, str] = {}
        times: Counter[int] = Counter()
        unknown, ambiguous = [], []
        for name, caption in predictions:
            images = self._candidates(name)
            if len(images) == 1:
                times.update(images)
                captions[min(images)] = caption
            elif images:
                ambiguous.append(
                    f"{name} ({' or '.join(self._ids[i] for i in sorted(images)[:2])})"
                )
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

    def _candidates(self, name: str) -> set[int]:
        if name in self._by_id:
            return {self._by_id[name]}
        forms = _short_forms(name)
        if images := self._by_name.get(forms[0]) or self._by_short_form.get(forms[0]):
            return images
        return next((self._by_name[form] for form in forms if form in self._by_name), set())


def _short_forms(name: str) -> list[str]:
    """The name, then without its folders one by one, without its suffix, and as a bare number."""
    parts = name.replace("\\", "/").split("/")
    forms = ["/".join(parts[start:]) for start in range(len(parts))]
    if name.lower().endswith(IMAGE_SUFFIXES):
        forms += [form.rpartition(".")[0] for form in forms]
    if number := _NUMBER.fullmatch(forms[-1]):
        forms.append(number[1].lstrip("0") or "0")
    return forms
