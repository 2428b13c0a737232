"""`attncap score`: the official scores for anyone's captions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from attncap.cli.options import (
    caption_options,
    parse_caption_options,
    plugin_option,
    single_option,
    tokens_option,
)
from attncap.errors import InputError

if TYPE_CHECKING:
    from attncap.config.data import CaptionOptions, TokenKind
    from attncap.data.captions import CaptionedImage, Prediction
    from attncap.metrics.scoring import ScoredSplit
    from attncap.metrics.statistics import ImageStatistics

_FILE = click.Path(path_type=Path)


class ScoreCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let `--references a b` mean `--references a --references b`; predictions likewise."""
        spread: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag in ("--references", "--predictions") and spread[-1] != flag:
                spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


@click.command("score", cls=ScoreCommand)
@click.option(
    "--references",
    required=True,
    multiple=True,
    type=_FILE,
    metavar="FILE...",
    help="Any kind of caption file. An image gets the captions of all the files.",
)
@click.option(
    "--predictions",
    required=True,
    multiple=True,
    type=_FILE,
    metavar="FILE...",
    help="One caption for each image. Further files are tested against the first.",
)
@single_option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="The split to score. Unset: test, if the predictions cover several.",
)
@click.option("--fast", is_flag=True, help="Need no Java, and leave out METEOR.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME[.SETTING=VALUE]",
    help="A further metric, such as diversity, clipscore, chair or chair.instances=FILE.",
)
@single_option("--images", "folder", type=_FILE, metavar="DIR", help="The photos, for clipscore.")
@single_option(
    "--training",
    type=_FILE,
    metavar="FILE",
    help="The training captions, for diversity, if the references have no train split.",
)
@plugin_option
@click.option("--json", "as_json", is_flag=True, help="Print only JSON, on the 0-1 scale.")
@click.option(
    "--predictions-option",
    "prediction_options",
    multiple=True,
    metavar="NAME=VALUE",
    help="The options below are for the references. This sets one for the predictions, as in "
    "caption-column=output.",
)
@tokens_option
@caption_options
def command(
    references: tuple[Path, ...],
    predictions: tuple[Path, ...],
    split: "ScoredSplit | None",
    fast: bool,
    metrics: tuple[str, ...],
    folder: Path | None,
    training: Path | None,
    plugins: tuple[str, ...],
    as_json: bool,
    prediction_options: tuple[str, ...],
    tokens: "TokenKind | None",
    reading: "CaptionOptions",
) -> None:
    """Score captions with BLEU, METEOR, ROUGE-L and CIDEr.

    Several prediction files also get 95% intervals over images, and a paired test against the
    first.
    """
    from attncap.config.metrics import resolve_metrics
    from attncap.config.plugins import load_plugins
    from attncap.data.captions import read_captions
    from attncap.metrics.scoring import read_references, score_systems, summary

    load_plugins(plugins)
    folders = [path.parent for path in references]
    chosen = [metric.located(folders) for metric in resolve_metrics(_parse_metrics(metrics))]
    options = _parse_options(prediction_options)
    images = read_references(references, reading)
    systems = [(click.format_filename(path), _read(path, options, images)) for path in predictions]
    trained_on = read_captions(training, reading).images if training else None
    evaluations, signature = score_systems(
        images,
        systems,
        fast,
        chosen,
        tokens=tokens,
        folder=folder,
        training=trained_on,
        split=split,
    )
    results = [summary(evaluation, signature) for evaluation in evaluations]
    if len(results) == 1:
        report = results[0]
    else:
        results = [{"predictions": s[0], **r} for s, r in zip(systems, results, strict=True)]
        _add_statistics(results, [evaluation.per_image for evaluation in evaluations])
        report = {"images": results[0]["images"], "signature": signature, "systems": results}
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(_lines(results, [metric.name for metric in chosen])))


def _parse_metrics(given: tuple[str, ...]) -> dict[str, dict[str, str]]:
    metrics: dict[str, dict[str, str]] = {}
    for text in given:
        if not (parts := re.fullmatch(r"([^.=]+)(?:\.([^=]+)=(.*))?", text)):
            message = f"expected NAME or NAME.SETTING=VALUE, not {text!r}"
            raise click.BadParameter(message, param_hint="--metric")
        name, setting, value = parts.groups()
        metrics.setdefault(name, {}).update({setting: value} if setting else {})
    return metrics


def _parse_options(settings: tuple[str, ...]) -> "CaptionOptions":
    from attncap.config.data import CaptionOptions

    given = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        name = name.removeprefix("--").replace("-", "_")
        if not equals or name not in CaptionOptions.model_fields:
            known = ", ".join(CaptionOptions.model_fields).replace("_", "-")
            message = f"expected NAME=VALUE with one of {known}, not {setting!r}"
            raise click.BadParameter(message, param_hint="--predictions-option")
        given[name] = value
    return parse_caption_options(given, "--predictions-option")


def _read(
    path: Path, options: "CaptionOptions", references: list["CaptionedImage"]
) -> list["Prediction"]:
    from attncap.data.captions import read_predictions

    try:
        return read_predictions(path, options, references)
    except InputError as error:
        # The reader suggests options that here would go to the references.
        names = "|".join(type(options).model_fields).replace("_", "-")
        suggested = rf"(?<=\s)--({names})\b(?: \(dataset\.\w+ in a config\))?"
        message = re.sub(suggested, r"--predictions-option \1=...", str(error))
        raise InputError(message) from error


def _add_statistics(results: list[dict[str, Any]], runs: list["ImageStatistics"]) -> None:
    from attncap.metrics.significance import holm, intervals, paired_test

    if len(runs[0]) < 2:
        return
    for result, run in zip(results, runs, strict=True):
        result["intervals"] = {key: [i.low, i.high] for key, i in intervals([run]).items()}
    tests = [paired_test([run], runs[:1]) for run in runs[1:]]
    for metric in tests[0]:
        corrected = holm([test[metric].p_value for test in tests])
        for result, test, p_holm in zip(results[1:], tests, corrected, strict=True):
            found = test[metric]
            result.setdefault("differences", {})[metric] = {
                "value": found.value,
                "interval": [found.low, found.high],
                "p_value": found.p_value,
                "p_holm": p_holm,
            }


def _lines(results: list[dict[str, Any]], metrics: list[str]) -> Iterator[str]:
    from attncap.metrics.significance import CONFIDENCE
    from attncap.metrics.statistics import columns

    scales = {key: column.scale for key, column in columns(metrics).items()}
    scales["CIDEr_shuffled"] = 100
    for result in results:
        if "predictions" in result:
            yield result["predictions"] + (" (baseline)" if result is results[0] else "")
        for key, scale in [item for item in scales.items() if item[0] in result]:
            places = 0 if isinstance(result[key], int) else 2
            line = f"{key:<15}{scale * result[key]:6.{places}f}"
            if interval := result.get("intervals", {}).get(key):
                line += f"  [{scale * interval[0]:6.2f}, {scale * interval[1]:6.2f}]"
            if test := result.get("differences", {}).get(key):
                verdict = "beyond" if test["p_holm"] < 1 - CONFIDENCE else "within"
                line += f"  {scale * test['value']:+7.2f}  p = {test['p_holm']:.4f}"
                line += f"  {verdict} the noise"
            yield line
        yield ""
    plain = ", ".join(key for key, scale in scales.items() if scale != 100)
    yield f"Scores are times 100{f', except {plain}' if plain else ''}."
    if "intervals" in results[0]:
        yield "Brackets: 95% intervals. p: paired test against the baseline, Holm-corrected."
        yield "The noise counted is the choice of images, not of training seeds."
    yield results[0]["signature"]
