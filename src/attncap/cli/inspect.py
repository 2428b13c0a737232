"""`attncap inspect`: how a caption file is read, and what it holds."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from attncap.cli.options import caption_options, tokens_option

if TYPE_CHECKING:
    from attncap.config.data import CaptionOptions, TokenKind
    from attncap.data.captions import CaptionFile

SAMPLE_SIZE = 5
FREQUENT = 5  # the usual minimum count of a captioning vocabulary


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--images",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Also name the images that are missing from this folder, or unreadable.",
)
@tokens_option
@caption_options
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def command(
    file: Path,
    images: Path | None,
    tokens: "TokenKind | None",
    reading: "CaptionOptions",
    as_json: bool,
) -> None:
    """Say how a caption file is read and what it holds.

    Whatever no option settles is found from the file itself. With --images, the exit status is 1
    if an image is missing or unreadable.
    """
    from attncap.data.captions import read_captions

    read = read_captions(file, reading, image_folder=images)
    facts = _facts(read, tokens)
    if images is not None:
        facts |= _image_problems(read, images)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        for label, text in _lines(facts):
            click.echo(f"{label:<12}{text}".encode(encoding, "backslashreplace").decode(encoding))
    if facts.get("missing") or facts.get("unreadable"):
        sys.exit(1)


def _spread(values: list[int]) -> dict[str, float]:
    return {"min": min(values), "mean": round(sum(values) / len(values), 2), "max": max(values)}


def _facts(read: "CaptionFile", kind: "TokenKind | None") -> dict[str, Any]:
    from attncap.data.tokeniser import fit_tokens
    from attncap.util.progress import progress

    settings = fit_tokens([text for image in read.images for text in image.captions], kind)
    words: Counter[str] = Counter()
    lengths = []
    for image in progress(read.images, "Counting words", unit="image"):
        for tokens in map(str.split, image.training_tokens(settings)):
            words.update(tokens)
            lengths.append(len(tokens))
    splits = Counter(image.split or "none" for image in read.images)
    first = [caption for image in read.images[:SAMPLE_SIZE] for caption in image.captions]
    return {
        "format": read.format,
        "encoding": read.encoding,
        "separator": read.separator,
        "columns": read.columns,
        "images": len(read.images),
        "captions": len(lengths),
        "captions_per_image": _spread([len(image.captions) for image in read.images]),
        "tokens": settings.kind,
        "words_per_caption": _spread(lengths),
        "limits": _limits(lengths),
        "vocabulary": len(words),
        "frequent_words": sum(count >= FREQUENT for count in words.values()),
        "splits": {} if set(splits) == {"none"} else dict(sorted(splits.items())),
        "sample": first[:SAMPLE_SIZE],
        "sample_tokens": [
            text.split()
            for image in read.images[:SAMPLE_SIZE]
            for text in image.training_tokens(settings)
        ][:SAMPLE_SIZE],
        "sample_images": [image.id for image in read.images[:SAMPLE_SIZE]],
        "notes": read.notes,
    }


def _limits(lengths: list[int]) -> dict[str, dict[str, float]]:
    from attncap.config.training import DECODING_LENGTH, TRAINING_LENGTH
    from attncap.data.lengths import fitted_limits, share_cut

    usual = {"training.max_length": TRAINING_LENGTH, "decoding.max_length": DECODING_LENGTH}
    return {
        setting: {
            "auto": fitted,
            "auto_cuts": share_cut(lengths, fitted),
            "usual": usual[setting],
            "usual_cuts": share_cut(lengths, usual[setting]),
        }
        for setting, fitted in zip(usual, fitted_limits(lengths), strict=True)
    }


def _image_problems(read: "CaptionFile", folder: Path) -> dict[str, Any]:
    from attncap.data.image_files import find_images

    names = [image.file or image.id for image in read.images]
    files = find_images(folder, names, threads=min(8, os.cpu_count() or 1))
    return {
        "missing": [file.name for file in files if file.problem == "missing"],
        "unreadable": {f.name: f.problem for f in files if f.problem not in (None, "missing")},
    }


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from attncap.data.lengths import percent

    def spread(key: str) -> str:
        return "{min} to {max}, mean {mean:g}".format(**facts[key])

    yield "Format", facts["format"]
    yield "Encoding", facts["encoding"]
    if facts["separator"]:
        yield "Separator", repr(facts["separator"])
    if columns := facts["columns"]:
        yield "Columns", "; ".join(f"{role}: {', '.join(columns[role])}" for role in columns)
    yield "Images", f"{facts['images']:,}"
    yield "Captions", f"{facts['captions']:,} (for each image {spread('captions_per_image')})"
    yield "Tokens", f"{facts['tokens']}, as in {' '.join(facts['sample_tokens'][0])!r}"
    yield "Words", spread("words_per_caption")
    for index, (setting, limit) in enumerate(facts["limits"].items()):
        text = f"{setting} {limit['auto']} cuts {percent(limit['auto_cuts'])}"
        if limit["auto"] != limit["usual"]:
            text += f" (the usual {limit['usual']} would cut {percent(limit['usual_cuts'])})"
        yield "" if index else "Limits", text
    frequent = f"{facts['frequent_words']:,} seen {FREQUENT} times or more"
    yield "Vocabulary", f"{facts['vocabulary']:,} ({frequent})"
    splits = ", ".join(f"{count:,} {split}" for split, count in facts["splits"].items())
    yield "Splits", splits or "not given; a run draws seeded ones"
    for index, caption in enumerate(facts["sample"]):
        yield "" if index else "Sample", repr(caption)
    for name in facts.get("missing", ()):
        yield "Missing", name
    for name, problem in facts.get("unreadable", {}).items():
        yield "Unreadable", f"{name}: {problem}"
    if facts.get("missing") == [] and not facts["unreadable"]:
        yield "Files", "all found and readable"
