"""`attncap caption`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from attncap.cli.options import plugin_option
from attncap.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

    from attncap.inference.captioner import Caption


@click.command("caption", short_help="Caption photos, with the ready model or your own.")
@click.argument(
    "paths", metavar="[MODEL] IMAGE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--beam", type=click.IntRange(1, 1000), help="Beam size, if not the model's own.")
@click.option("--n-best", type=click.IntRange(1, 1000), default=1, help="Captions for each photo.")
@click.option("--no-repeat-ngram", type=int, metavar="N", help="Repeat no N words; 0 allows all.")
@click.option("--temperature", type=float, help="Sample: below 1 is safer, above 1 more varied.")
@click.option("--top-k", type=int, metavar="K", help="Sample from the K likeliest words.")
@click.option("--top-p", type=float, metavar="P", help="Sample from the likeliest that sum to P.")
@click.option("--consensus", type=int, metavar="N", help="Sample N, and keep the most typical.")
@click.option("--seed", type=int, help="Another seed gives other samples.")
@click.option(
    "--attention",
    "pictures",
    type=click.Path(file_okay=False, path_type=Path),
    help="Draw each photo's attention, word by word, into this folder.",
)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@plugin_option
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def command(
    paths: tuple[Path, ...],
    beam: int | None,
    n_best: int,
    pictures: Path | None,
    device: str,
    plugins: tuple[str, ...],
    as_json: bool,
    **decoding: float | None,
) -> None:
    """Caption each IMAGE, a photo or a folder of them, with the MODEL file or the ready model.

    Further .safetensors files among the arguments decode with it as an ensemble.
    """
    models = [path for path in paths if path.suffix == ".safetensors"]
    if len(paths) > 1 and paths[0] not in models and not _is_photo(paths[0]):
        models.insert(0, paths[0])
    given = [path for path in paths if path not in models]
    if not given:
        raise click.UsageError("name a photo or a folder after the models")
    failures: list[str] = []
    photos = _photos(given, failures)
    if not models and not any(photo.exists() for photo in photos):
        # A typing mistake should not cost the download of the ready model's backbone.
        raise _not_captioned([*failures, *(f"{photo}: no such file" for photo in photos)])
    from attncap.inference.captioner import PHOTOS_AT_ONCE, Captioner
    from attncap.util.progress import progress

    captioner, taken = Captioner(*models, device=device, plugins=plugins), set[str]()
    results: list[dict[str, Any]] = []
    with progress(photos, "captioning", unit="photo", leave=False) as counted:
        for batch, loaded in _readable(iter(counted), PHOTOS_AT_ONCE, failures):
            found = captioner.caption(loaded, beam, n_best, pictures is not None, **decoding)
            counted.clear()
            for number, (path, captions) in enumerate(zip(batch, found, strict=True)):
                results.append(_result(path, captions))
                if pictures is not None:
                    target = pictures / _unused_name(path, taken)
                    results[-1]["attention"] = _draw(loaded[number], captions[0], target)
                if not as_json:
                    _show(path, captions, with_scores=n_best > 1)
    if as_json:
        click.echo(json.dumps(results, indent=1))
    if failures:
        raise _not_captioned(failures)


def _not_captioned(failures: list[str]) -> InputError:
    return InputError("not captioned:\n  " + "\n  ".join(failures))


def _is_photo(path: Path) -> bool:
    """Or a folder. The first of several arguments is otherwise a model, whatever its name."""
    from attncap.config.data import IMAGE_SUFFIXES
    from attncap.data.images import check_image

    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        check_image(path, quick=True)
    except InputError:
        return False
    return True


def _photos(paths: list[Path], failures: list[str]) -> list[Path]:
    from attncap.data.photos import photos_in

    photos = []
    for path in paths:
        try:
            photos += photos_in(path) if path.is_dir() else [path]
        except InputError as error:
            failures.append(str(error))
    return photos


def _readable(
    photos: Iterator[Path], at_once: int, failures: list[str]
) -> Iterator[tuple[list[Path], list["Image.Image"]]]:
    from attncap.data.images import load_image
    from attncap.data.photos import in_batches

    paths: list[Path] = []

    def load(path: Path) -> "Image.Image | None":
        try:
            image = load_image(path)
        except InputError as error:
            failures.append(str(error))
            return None
        paths.append(path)
        return image

    for images in in_batches(filter(None, map(load, photos)), at_once):
        yield paths, images
        paths.clear()


def _result(path: Path, captions: list["Caption"]) -> dict[str, Any]:
    ranked = [
        {"caption": c.text, "score": c.score, "words": c.words, "probabilities": c.probabilities}
        for c in captions
    ]
    return {"image": str(path), **ranked[0], "n_best": ranked}


def _unused_name(photo: Path, taken: set[str]) -> str:
    """Photos in different folders can share a name."""
    name, number = f"{photo.stem}.attention.png", 1
    while name.lower() in taken:
        number += 1
        name = f"{photo.stem}-{number}.attention.png"
    taken.add(name.lower())
    return name


def _draw(image: "Image.Image", caption: "Caption", target: Path) -> str:
    from attncap.report.pictures import draw_attention

    assert caption.attention is not None
    draw_attention(image, caption.attention, target)
    return str(target)


def _show(path: Path, captions: list["Caption"], with_scores: bool) -> None:
    for caption in captions:
        score = f"\t{caption.score:.3f}" if with_scores else ""
        click.echo(f"{click.format_filename(path)}\t{caption.text}{score}")
