"""What the sources that read another tool's files share."""

from collections.abc import Collection, Sequence

from attncap.config.features import MatchBy
from attncap.data.dataset import Example
from attncap.data.names import ImageNames, without_suffix
from attncap.errors import InputError
from attncap.util.text import some


class ExampleNames:
    def __init__(self, examples: Sequence[Example], match_by: MatchBy = "auto") -> None:
        self._examples = examples
        part = {"auto": slice(2), "id": slice(1), "file": slice(1, 2)}[match_by]
        self._names = ImageNames((str(example.id), example.file)[part] for example in examples)

    def find(self, name: str, where: str) -> Example | None:
        # The other tool may have read a copy of the image in another format.
        found = self._names.find(name) or self._names.find(without_suffix(name))
        matches = [self._examples[index] for index in found]
        if len(matches) > 1:
            both = " or ".join(f"{match.file} (id {match.id})" for match in matches[:2])
            raise InputError(
                f"{where}: '{name}' could mean {both}; set `match_by` to id or file, "
                "or name it by its path in the image folder"
            )
        return matches[0] if matches else None


def require_all(examples: Sequence[Example], found: Collection[object], problem: str) -> None:
    """Refuse a source that leaves out images, naming them."""
    if missing := [example.file for example in examples if example.id not in found]:
        count = f"{len(missing)} of {len(examples)}"
        raise InputError(f"{problem} for {count} images: {some(missing, 20)}")
