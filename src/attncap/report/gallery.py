"""The images that pictures and the HTML report show, with every variant's caption of them."""

import random
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from attncap.data.attention import Attention, load_attention
from attncap.data.dataset import Dataset, load_captions
from attncap.data.images import load_image
from attncap.errors import InputError
from attncap.report.outputs import by_variant

LONGEST_SIDE = 480


@dataclass(frozen=True)
class Exhibit:
    name: str
    image: Image.Image
    references: list[str]
    captions: dict[str, str]  # by variant
    attention: dict[str, Attention] = field(default_factory=dict)


def choose_exhibits(
    dataset: Dataset, captions: list[Path], attention: list[Path], count: int
) -> list[Exhibit]:
    """A fixed random draw, blind to the captions' quality. Each variant shows its first seed."""
    first = {variant: paths[0] for variant, paths in by_variant(captions).items()}
    texts = {
        variant: {str(image): caption for image, caption in load_captions(path)}
        for variant, path in first.items()
    }
    examples = [e for e in dataset.examples if all(str(e.id) in c for c in texts.values())]
    if not texts or not examples:
        files = ", ".join(map(str, first.values())) or "no files"
        raise InputError(f"no image of the data set {dataset.name} is captioned in all of: {files}")
    random.Random(0).shuffle(examples)

    exhibits = {}
    for example in examples[:count]:
        image = load_image(dataset.image_path(example))
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        shown = {variant: texts[variant][str(example.id)] for variant in texts}
        exhibits[str(example.id)] = Exhibit(example.file, image, example.references, shown)
    for variant, paths in by_variant(attention).items():
        for record in load_attention(paths[0]):
            if exhibit := exhibits.get(str(record.image_id)):
                exhibit.attention[variant] = record
    return list(exhibits.values())
