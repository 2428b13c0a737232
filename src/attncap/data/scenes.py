"""Generated pictures of coloured shapes, with true captions: a data set that needs no download."""

import math
import random
from dataclasses import asdict, dataclass
from itertools import permutations
from pathlib import Path

from PIL import Image, ImageDraw

from attncap.config.data import SceneSettings
from attncap.util.files import atomic_path, read_stored, write_json
from attncap.util.progress import progress

FORMAT_VERSION = 1
CAPTIONS_EACH = 5
SUPERSAMPLING = 3

Point = tuple[float, float]


def _ring(corners: int, inner_radius: float = 1.0) -> list[Point]:
    """A regular polygon, or a star if every second corner is drawn in."""
    polar = [(inner_radius if i % 2 else 1.0, math.tau * i / corners) for i in range(corners)]
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in polar]


COLOURS = {
    "red": (220, 35, 35),
    "green": (30, 160, 60),
    "blue": (35, 80, 225),
    "yellow": (245, 220, 15),
    "purple": (150, 45, 185),
    "brown": (140, 85, 35),
    "cyan": (30, 210, 225),
    "black": (25, 25, 25),
}
# Each outline is stretched to fill its shape's box.
OUTLINES: dict[str, list[Point]] = {
    "circle": _ring(64),
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": _ring(3),
    "star": _ring(10, inner_radius=0.45),
    "cross": list(
        zip((1, 2, 2, 3, 3, 2, 2, 1, 1, 0, 0, 1), (0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 1, 1), strict=True)
    ),
}
WORDINGS = {
    "left": ("left of", "to the left of"),
    "right": ("right of", "to the right of"),
    "above": ("above",),
    "below": ("below",),
}
SENTENCES = (
    "A {} is {} a {}.",
    "A {} is {} a {}.",
    "There is a {} {} a {}.",
    "A {} lies {} a {}.",
)


@dataclass(frozen=True)
class Shape:
    colour: str
    kind: str
    box: tuple[float, ...]  # x1, y1, x2, y2 as shares of the picture's side

    @property
    def name(self) -> str:
        return f"{self.colour} {self.kind}"


def relations(subject: Shape, other: Shape) -> list[str]:
    """The relations that hold: those in which one box lies wholly to that side of the other."""
    left, top, right, bottom = subject.box
    other_left, other_top, other_right, other_bottom = other.box
    holds = {
        "left": right <= other_left,
        "right": left >= other_right,
        "above": bottom <= other_top,
        "below": top >= other_bottom,
    }
    return [relation for relation, true in holds.items() if true]


def _centres(halves: list[int], rng: random.Random) -> list[float]:
    """Positions along one axis, for shapes in its first (0) or second (1) half."""
    # Shapes in line slide together, so that a relation cannot be read from one position alone.
    lines = [0.25, 0.75] if len(set(halves)) > 1 else [rng.uniform(0.25, 0.75)] * 2
    return [lines[half] + rng.uniform(-0.025, 0.025) for half in halves]


def _arrange(rng: random.Random) -> list[Shape]:
    """Two or three shapes. No two share a colour or a kind, so every name is unambiguous."""
    count = rng.choice((2, 3))
    quarters = rng.sample(range(4), count)
    shapes = []
    for colour, kind, x, y in zip(
        rng.sample(list(COLOURS), count),
        rng.sample(list(OUTLINES), count),
        _centres([quarter % 2 for quarter in quarters], rng),
        _centres([quarter // 2 for quarter in quarters], rng),
        strict=True,
    ):
        half = rng.uniform(0.17, 0.205)
        box = tuple(round(edge, 4) for edge in (x - half, y - half, x + half, y + half))
        shapes.append(Shape(colour, kind, box))
    return shapes


def _describe(shapes: list[Shape], rng: random.Random) -> list[str]:
    """Each caption relates two shapes. Every ordered pair has a turn before any has a second."""
    pairs = list(permutations(shapes, 2))
    rng.shuffle(pairs)
    captions: list[str] = []
    while len(captions) < CAPTIONS_EACH:
        subject, other = pairs[len(captions) % len(pairs)]
        wording = rng.choice(WORDINGS[rng.choice(relations(subject, other))])
        caption = rng.choice(SENTENCES).format(subject.name, wording, other.name)
        if caption not in captions:
            captions.append(caption)
    return captions


def _stretch(values: tuple[float, ...], start: float, end: float) -> list[float]:
    low, high = min(values), max(values)
    return [start + (value - low) / (high - low) * (end - start) for value in values]


def _paint(shapes: list[Shape], size: int, rng: random.Random) -> Image.Image:
    side = size * SUPERSAMPLING
    picture = Image.new("RGB", (side, side), (rng.randint(225, 245),) * 3)
    pen = ImageDraw.Draw(picture)
    for shape in shapes:
        left, top, right, bottom = (edge * side for edge in shape.box)
        xs, ys = zip(*OUTLINES[shape.kind], strict=True)
        corners = zip(_stretch(xs, left, right), _stretch(ys, top, bottom), strict=True)
        shade = tuple(level + rng.randint(-10, 10) for level in COLOURS[shape.colour])
        pen.polygon(list(corners), fill=shade)
    return picture.reduce(SUPERSAMPLING)


def write_scenes(settings: SceneSettings, folder: Path) -> None:
    """Write `images/`, `truth.json` and, last, `dataset_scenes.json` in Karpathy's format."""
    sizes = {"train": settings.train, "val": settings.val, "test": settings.test}
    places = [(split, number) for split, size in sizes.items() for number in range(size)]
    entries, truth = [], {}
    for index, (split, number) in enumerate(progress(places, "Drawing scenes")):
        # A stream for each picture: more training pictures leave the test split as it was.
        rng = random.Random(f"{settings.seed}/{split}/{number}")
        name = f"{split}_{number:05d}.png"
        shapes = _arrange(rng)
        sentences = [
            {"raw": caption, "tokens": caption.lower().rstrip(".").split(), "imgid": index}
            for caption in _describe(shapes, rng)
        ]
        with atomic_path(folder / "images" / name) as temporary:
            _paint(shapes, settings.image_size, rng).save(temporary, "PNG", compress_level=1)
        entries.append({"filename": name, "imgid": index, "split": split, "sentences": sentences})
        truth[name] = [asdict(shape) for shape in shapes]
    write_json(folder / "truth.json", {"format_version": FORMAT_VERSION, "images": truth})
    write_json(folder / "dataset_scenes.json", {"dataset": "scenes", "images": entries})


def load_truth(path: Path) -> dict[str, list[Shape]]:
    """Each picture's shapes, by file name. For measuring only: no model may see them."""
    stored = read_stored(path, "scenes truth", FORMAT_VERSION)
    return {
        name: [Shape(shape["colour"], shape["kind"], tuple(shape["box"])) for shape in shapes]
        for name, shapes in stored["images"].items()
    }
