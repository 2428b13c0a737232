"""CHAIR (Rohrbach et al.): how often captions name a COCO object that is not in the image."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from attncap.config.features import Text
from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.data.names import ImageNames
from attncap.errors import ConfigError, InputError
from attncap.metrics.metric import Column, Metric, References, System
from attncap.util.digests import file_digest
from attncap.util.text import read_text, some

SYNONYMS = (
    "https://raw.githubusercontent.com/LisaAnne/Hallucination/"
    "6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/synonyms.txt"
)
ANNOTATIONS = "http://images.cocodataset.org/annotations/annotations_trainval2014.zip"
SHA256 = {
    SYNONYMS: "b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2",
    ANNOTATIONS: "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
}
# Karpathy's validation and test images all come from val2014.
INSTANCES = Path("annotations/instances_val2014.json")

_ANIMALS = "animal bear bird cat cow cub dog elephant giraffe horse sheep zebra"
# The authors' pairs in which one word names nothing: a baby elephant is no person.
PAIRS = {f"{age} {name}": name for age in ("baby", "adult") for name in _ANIMALS.split()} | {
    "passenger jet": "jet",
    "passenger train": "train",
    "train track": "track",
}
# The authors' scorer makes "bu" and "ty" of these, so no published figure counts them.
UNCOUNTED = ("bus", "ties")
PLURAL_ENDINGS = [
    *[("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe")],
    *[("men", "man"), ("children", "child"), ("mice", "mouse"), ("geese", "goose")],
]


class ChairSettings(MetricSettings):
    needs_network: ClassVar[bool] = True

    name: str = "chair"
    instances: Text | None = None  # COCO's file of objects, or the archive that holds it
    synonyms: Text = SYNONYMS

    def located(self, folders: Sequence[Path], dataset: str = "") -> Self:
        if self.instances:
            return self
        places = (folder / name for folder in folders for name in (INSTANCES, INSTANCES.name))
        if found := next(filter(Path.is_file, places), None):
            return self.model_copy(update={"instances": str(found)})
        return self.model_copy(update={"instances": ANNOTATIONS}) if dataset == "coco" else self

    def signature(self) -> dict[str, str]:
        return {"chair": file_digest(_file(self.synonyms))[:8]}


def _file(place: str | None) -> Path:
    from attncap.features.hub import local_file

    if place is None:
        raise ConfigError(
            f"CHAIR needs the objects in each image, and no {INSTANCES.name} lies beside the data. "
            "Name such a file with metrics.chair.instances, or --metric chair.instances=FILE"
        )
    return local_file(place, SHA256.get(place))


class ObjectWords:
    """A word list: on each line a class, then the other words for it, with commas between."""

    def __init__(self, path: Path) -> None:
        self.path, self.classes = path, dict[str, str]()
        for line in read_text(path).lower().splitlines():
            words = [word.strip() for word in line.split(",") if word.strip()]
            self.classes |= dict.fromkeys(words, words[0])
        self._words = {word for phrase in [*self.classes, *PAIRS] for word in phrase.split()}

    def _singular(self, word: str) -> str:
        forms = (word.removesuffix(end) + to for end, to in PLURAL_ENDINGS if word.endswith(end))
        return next((form for form in (word, *forms) if form in self._words), word)

    def mentions(self, tokens: str) -> list[str]:
        """The class of each object that a caption names, as often as it names it."""
        rest = ["" if word in UNCOUNTED else self._singular(word) for word in tokens.split()]
        phrases = []
        while rest:
            pair = " ".join(rest[:2])
            length = 2 if pair in PAIRS or pair in self.classes else 1
            phrases.append(PAIRS.get(pair, " ".join(rest[:length])))
            del rest[:length]
        if "toilet" in phrases:  # its seat is no chair
            phrases = [phrase for phrase in phrases if phrase != "seat"]
        return [self.classes[phrase] for phrase in phrases if phrase in self.classes]


def annotated_classes(path: Path, images: Sequence[str], words: ObjectWords) -> list[set[str]]:
    """For each of these images, the classes of its objects in a file of COCO's layout."""

    def without_outline(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)  # outlines would take most of the memory
        return entry

    try:
        source = zipfile.Path(path, INSTANCES.as_posix()) if path.suffix == ".zip" else path
        stored = json.loads(source.read_bytes(), object_hook=without_outline)
        names = {category["id"]: category["name"].lower() for category in stored["categories"]}
        present: dict[Any, set[str]] = {image["id"]: set() for image in stored["images"]}
        for entry in stored["annotations"]:
            present[entry["image_id"]].add(names[entry["category_id"]])
        files = {image["id"]: image.get("file_name", "") for image in stored["images"]}
    except (AttributeError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path}: not COCO's instances, with images, annotations and categories "
            f"({type(error).__name__}: {error})"
        ) from error
    if unknown := sorted(set(names.values()) - words.classes.keys()):
        raise InputError(f"{words.path}: has no line for these classes of {path}: {some(unknown)}")
    known, classes = ImageNames([str(i), file] for i, file in files.items()), [*present.values()]
    found = list(map(known.find, images))
    if absent := [image for image, places in zip(images, found, strict=True) if len(places) != 1]:
        raise InputError(f"{path}: does not list these images, or not just once: {some(absent)}")
    return [{words.classes[name] for name in classes[place]} for (place,) in found]


@register(ChairSettings)
class Chair(Metric):
    """An image's row holds its caption's hallucinated mentions, and all its mentions."""

    columns: ClassVar = {key: Column(key, higher_is_better=False) for key in ("CHAIRs", "CHAIRi")}

    def __init__(self, settings: ChairSettings, references: References) -> None:
        super().__init__(settings, references)
        instances = _file(settings.instances)
        self.words = ObjectWords(_file(settings.synonyms))
        annotated = annotated_classes(instances, references.names, self.words)
        # What a reference names counts as present too.
        self.present = [
            classes.union(*map(self.words.mentions, texts))
            for classes, texts in zip(annotated, references.tokens, strict=True)
        ]

    @staticmethod
    def fetch(settings: ChairSettings) -> None:
        annotated_classes(_file(settings.instances), [], ObjectWords(_file(settings.synonyms)))

    def per_image(self, system: System) -> list[tuple[int, int]]:
        named = map(self.words.mentions, system.tokens)
        return [
            (sum(name not in present for name in mentions), len(mentions))
            for mentions, present in zip(named, self.present, strict=True)
        ]

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        hallucinated, mentions = (counts @ rows).T
        sentences = counts @ (rows[:, 0] > 0)
        with np.errstate(invalid="ignore"):
            return np.column_stack([sentences / counts.sum(1), hallucinated / mentions])
