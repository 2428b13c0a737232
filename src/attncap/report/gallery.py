"""The images that pictures and the HTML report show, with every variant's caption of them."""

import random
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from attncap.config.checking import suggest
from attncap.config.report import ExampleSettings
from attncap.data.attention import Attention, load_attention
from attncap.data.dataset import Dataset, Example, load_captions
from attncap.data.images import load_image
from attncap.data.names import ImageNames
from attncap.errors import ConfigError, InputError
from attncap.report.outputs import by_variant

LONGEST_SIDE = 480


@dataclass(frozen=True)
class Exhibit:
    name: str
    image: Image.Image
    references: list[str]
    captions: dict[str, str]  # by variant
    attention: dict[str, Attention] = field(default_factory=dict)


def _captioned(dataset: Dataset, captions: list[Path]) -> list[tuple[Example, dict[str, str]]]:
    """The images that every variant has captioned, each with its first seed's caption."""
    first = {variant: paths[0] for variant, paths in by_variant(captions).items()}
    texts = {
        variant: {str(image): caption for image, caption in load_captions(path)}
        for variant, path in first.items()
    }
    examples = [e for e in dataset.examples if all(str(e.id) in c for c in texts.values())]
    if not texts or not examples:
        files = ", ".join(map(str, first.values())) or "no files"
        raise InputError(f"no image of the data set {dataset.name} is captioned in all of: {files}")
    return [(e, {variant: texts[variant][str(e.id)] for variant in texts}) for e in examples]


def _exhibit(dataset: Dataset, example: Example, captions: dict[str, str]) -> Exhibit:
    image = load_image(dataset.image_path(example))
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return Exhibit(example.file, image, example.references, captions)


def named_exhibits(dataset: Dataset, captions: list[Path], named: ExampleSettings) -> list[Exhibit]:
    """The photos and the variants that the user chose, in that order."""
    captioned = _captioned(dataset, captions)
    known, run = ImageNames([str(e.id), e.file] for e, _ in captioned), list(captioned[0][1])
    for variant in (variant for variant in named.variants if variant not in run):
        raise ConfigError(
            f"report.examples.variants: '{variant}' is not in `run`{suggest(variant, run)}"
        )
    exhibits = []
    for photo in named.photos:
        if len(found := known.find(photo)) != 1:
            raise ConfigError(
                f"report.examples.photos: '{photo}' fits {len(found)} photos of the test split. "
                f"Name one as in {captioned[0][0].file}"
            )
        example, texts = captioned[found[0]]
        exhibits.append(_exhibit(dataset, example, {v: texts[v] for v in named.variants or run}))
    return exhibits


def choose_exhibits(
    dataset: Dataset, captions: list[Path], attention: list[Path], count: int
) -> list[Exhibit]:
    """A fixed random draw, blind to the captions' quality."""
    captioned = _captioned(dataset, captions)
    random.Random(0).shuffle(captioned)
    exhibits = {str(e.id): _exhibit(dataset, e, texts) for e, texts in captioned[:count]}
    for variant, paths in by_variant(attention).items():
        for record in load_attention(paths[0]):
            if exhibit := exhibits.get(str(record.image_id)):
                exhibit.attention[variant] = record
    return list(exhibits.values())
