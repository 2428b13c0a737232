"""Plummer et al.'s Flickr30k Entities: people's boxes for the phrases of Flickr's captions."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np

from attncap.data.dataset import Example
from attncap.errors import InputError

_PHRASE = re.compile(r"\[/EN#(\d+)\S* ([^\]]*)\]")


@dataclass(frozen=True)
class Phrase:
    reference: int  # which of the image's captions
    words: slice  # of that caption's tokens
    chain: str  # shared by the phrases that mean the same thing
    boxes: np.ndarray  # [n, 4]: x1, y1, x2, y2 as shares of the image's sides


def read_entities(path: Path, examples: Sequence[Example]) -> list[list[Phrase]]:
    """Each image's phrases that have a box, from `annotations.zip` or the folder that it gives."""
    found, where = [], str(path)
    try:
        with ExitStack() as stack:
            if path.is_dir():
                names = [file.as_posix() for file in path.rglob("*.*")]
                read: Callable[[str], bytes] = lambda name: Path(name).read_bytes()  # noqa: E731
            else:
                archive = stack.enter_context(zipfile.ZipFile(path))
                names, read = archive.namelist(), archive.read
            files = {"/".join(name.split("/")[-2:]): name for name in names}
            for example in examples:
                # Flickr8k's names are Flickr30k's number, an underscore and a code.
                photo = PurePosixPath(example.file).stem.partition("_")[0]
                marked, boxed = (
                    files.get(n) for n in (f"Sentences/{photo}.txt", f"Annotations/{photo}.xml")
                )
                where = f"{path}, photo {photo}"
                if marked and boxed:
                    found.append(_phrases(read(marked).decode(), _chains(read(boxed)), example))
                else:
                    found.append([])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (zipfile.BadZipFile, ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{where}: not in the form of Flickr30k Entities ({error})") from error
    if not any(found):
        raise InputError(
            f"{path}: it has no boxes for the captions of these images, such as "
            f"{examples[0].file}; it should be Flickr30k Entities' annotations.zip, or its folder"
        )
    return found


def _chains(xml: bytes) -> dict[str, np.ndarray]:
    root, boxes = ElementTree.fromstring(xml), defaultdict(list)
    sides = [float(root.findtext(f"size/{side}", "")) for side in ("width", "height")]
    if min(sides) <= 0:
        raise ValueError("the photo has no size")
    for thing in root.iterfind("object[bndbox]"):
        corners = [
            float(thing.findtext(f"bndbox/{n}", "")) for n in ("xmin", "ymin", "xmax", "ymax")
        ]
        for name in thing.iterfind("name"):
            # Pixels count from 1, and a box includes its last.
            boxes[name.text or ""].append(np.subtract(corners, (1, 1, 0, 0)) / (sides * 2))
    return {chain: np.clip(found, 0, 1) for chain, found in boxes.items()}


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _phrases(sentences: str, chains: dict[str, np.ndarray], example: Example) -> list[Phrase]:
    """Match sentences by their letters, since their order and their tokens differ from ours."""
    phrases, unused = [], dict(enumerate(map(_letters, example.tokenised)))
    for sentence in sentences.splitlines():
        letters = _letters(_PHRASE.sub(r"\2", sentence))
        reference = next((n for n, caption in unused.items() if caption == letters), None)
        if reference is None:
            continue
        del unused[reference]
        ends = list(
            accumulate(len(_letters(word)) for word in example.tokenised[reference].split())
        )
        for phrase in _PHRASE.finditer(sentence):
            start = len(_letters(_PHRASE.sub(r"\2", sentence[: phrase.start()])))
            first, last = np.searchsorted(ends, [start + 1, start + len(_letters(phrase[2]))])
            if phrase[1] in chains and first <= last < len(ends):
                phrases.append(
                    Phrase(reference, slice(first, last + 1), phrase[1], chains[phrase[1]])
                )
    return phrases
