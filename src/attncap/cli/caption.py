"""`attncap caption`."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from attncap.cli.options import plugin_option, single_option
from attncap.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

    from attncap.cli.saving import CaptionStore
    from attncap.config.training import DecodingSettings
    from attncap.inference.captioner import Caption


@click.command("caption", short_help="Caption photos, with the ready model or your own.")
@click.argument(
    "paths", metavar="[MODEL] IMAGE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--sidecars", is_flag=True, help="Write each caption to a .txt beside its photo.")
@single_option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the captions to a .csv, a .jsonl, or a .json of COCO results.",
)
@click.option("--overwrite", is_flag=True, help="Replace saved captions, instead of skipping them.")
@click.option("--prefix", metavar="TEXT", help="Begin every caption with these words.")
@click.option("--min-length", type=int, metavar="N", help="Write at least N tokens.")
@click.option("--max-length", type=int, metavar="N", help="Stop after N tokens.")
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
    sidecars: bool,
    output: Path | None,
    overwrite: bool,
    beam: int | None,
    n_best: int,
    pictures: Path | None,
    device: str,
    plugins: tuple[str, ...],
    as_json: bool,
    **decoding: float | str | None,
) -> None:
    """Caption each IMAGE, a photo or a folder of them, with the MODEL file or the ready model.

    Further .safetensors files among the arguments decode with it as an ensemble. --sidecars and
    --output skip the photos that they hold captions for, so a stopped run goes on.
    """
    if overwrite and not (sidecars or output):
        raise click.UsageError("--overwrite needs --sidecars or --output")
    if n_best > 1 and (sidecars or output):
        raise click.UsageError("--sidecars and --output save one caption; for --n-best use --json")
    models = [path for path in paths if path.suffix == ".safetensors"]
    if len(paths) > 1 and paths[0] not in models and not _is_photo(paths[0]):
        models.insert(0, paths[0])
    given = [path for path in paths if path not in models]
    if not given:
        raise click.UsageError("name a photo or a folder after the models")
    failures: list[str] = []
    photos = _photos(given, failures)
    if not (photos or failures):
        raise click.UsageError("name a photo that is not an attention picture")
    if not models and not any(photo.exists() for photo in photos):
        # A typing mistake should not cost the download of the ready model's backbone.
        raise _not_captioned([*failures, *(f"{photo}: no such file" for photo in photos)])
    from attncap.cli.saving import OutputFile, Sidecars
    from attncap.inference.captioner import PHOTOS_AT_ONCE, Captioner
    from attncap.util.progress import progress

    file = OutputFile(output, photos if overwrite else []) if output else None
    captioner = Captioner(*models, device=device, plugins=plugins)
    stores: list[CaptionStore] = [Sidecars(overwrite)] if sidecars else []
    # Named before any is skipped, so that a run that goes on draws over no other photo's picture.
    picture_names = _picture_names(photos) if pictures else {}
    results: list[dict[str, Any]] = []
    with ExitStack() as stack:
        if file:
            signature = _signature(models, captioner.settings(beam, n_best, **decoding))
            stores.append(stack.enter_context(file.adding(signature)))
        if stores:
            photos = _unsaved(photos, stores, failures)
        bar = progress(None, "captioning", total=len(photos), unit="photo", leave=False, miniters=1)
        stack.enter_context(bar)
        done, refused = 0, len(failures)
        for batch, loaded in _readable(iter(photos), PHOTOS_AT_ONCE, failures):
            found = captioner.caption(loaded, beam, n_best, pictures is not None, **decoding)
            for number, (path, captions) in enumerate(zip(batch, found, strict=True)):
                result = _result(path, captions)
                try:
                    if pictures is not None:
                        target = pictures / picture_names[path]
                        result["attention"] = _draw(loaded[number], captions[0], target)
                    for store in stores:
                        if store.lacks(path):
                            store.add(path, captions[0].text)
                except OSError as error:
                    if error.errno != errno.ENAMETOOLONG:  # others would recur for every photo
                        raise
                    failures.append(f"{error.filename}: {error.strerror}")
                    continue
                done += 1
                if as_json:
                    results.append(result)
                elif not stores:
                    bar.clear()
                    _show(path, captions, with_scores=n_best > 1)
            bar.update(done + len(failures) - refused - bar.n)
    if as_json:
        click.echo(json.dumps(results, indent=1))
    if stores:
        click.echo(f"Captioned {done:,}.", err=True)
    if failures:
        raise _not_captioned(failures)


def _signature(models: list[Path], settings: "DecodingSettings") -> str:
    """The start of each model file's SHA-256, and the settings that decide the captions."""
    from attncap.config.start import READY, model_path
    from attncap.util.digests import file_digest

    digests = "+".join(file_digest(model_path(model))[:12] for model in models or [Path(READY)])
    return "|".join(f"{k}:{v}" for k, v in ({"model": digests} | settings.signature()).items())


def _unsaved(photos: list[Path], stores: list["CaptionStore"], failures: list[str]) -> list[Path]:
    """Each photo that a store lacks, once, however often it was named."""
    unsaved, skipped = [], 0
    for photo in {os.path.abspath(photo): photo for photo in photos}.values():  # noqa: PTH100
        try:
            if any([store.lacks(photo) for store in stores]):  # noqa: C419 (each may refuse it)
                unsaved.append(photo)
            else:
                skipped += 1
        except InputError as error:
            failures.append(str(error))
        except OSError as error:
            failures.append(f"{error.filename}: {error.strerror}")
    if skipped:
        click.echo(f"Skipped {skipped:,} with a caption; --overwrite replaces those.", err=True)
    return unsaved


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
    from attncap.data.photos import ATTENTION_SUFFIX, photos_in

    photos = []
    for path in paths:
        if path.name.endswith(ATTENTION_SUFFIX):  # as from the shell's *.png
            click.echo(f"Skipped {click.format_filename(path)}: an attention picture.", err=True)
            continue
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


def _picture_names(photos: list[Path]) -> dict[Path, str]:
    """Photos in different folders can share a name."""
    from attncap.data.photos import ATTENTION_SUFFIX

    names, taken = {}, set()
    for photo in dict.fromkeys(photos):
        name, number = photo.stem, 1
        while name.lower() in taken:
            number += 1
            name = f"{photo.stem}-{number}"
        taken.add(name.lower())
        names[photo] = name + ATTENTION_SUFFIX
    return names


def _draw(image: "Image.Image", caption: "Caption", target: Path) -> str:
    from attncap.report.pictures import draw_attention

    assert caption.attention is not None
    draw_attention(image, caption.attention, target)
    return str(target)


def _show(path: Path, captions: list["Caption"], with_scores: bool) -> None:
    for caption in captions:
        score = f"\t{caption.score:.3f}" if with_scores else ""
        click.echo(f"{click.format_filename(path)}\t{caption.text}{score}")
