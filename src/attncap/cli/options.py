"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

# Repeated here because importing the settings would slow `--help` down.
_FORMATS = (
    "karpathy",
    "coco",
    "mapping",
    "records",
    "flickr",
    "table",
    "excel",
    "parquet",
    "folder",
)
_CAPTION_OPTIONS: dict[str, dict[str, Any]] = {
    "format": {"type": click.Choice(_FORMATS), "help": "The caption file's format."},
    "encoding": {"metavar": "NAME", "help": "Its text encoding, such as cp1252."},
    "separator": {"metavar": "CHAR", "help": "A table's separator: one character, or 'tab'."},
    "image_column": {
        "metavar": "NAME",
        "help": "The column of images: a name, number or JMESPath.",
    },
    "caption_column": {"metavar": "NAME", "help": "The same for captions, or several: a,b."},
    "caption_separator": {
        "metavar": "TEXT",
        "help": "What stands between captions in one cell, such as && or 'newline'; or 'none'.",
    },
    "split_column": {"metavar": "NAME", "help": "The column of splits, or 'none'."},
    "splits_from": {
        "type": click.Choice(["lists", "folders"]),
        "help": "Take splits from lists such as train.txt, or from folders such as train/.",
    },
}


def single_option(*names: str, **details: Any) -> Callable[..., Any]:
    """An option that may be given only once. click would keep the last value without a word."""

    def only(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(values) > 1:
            raise click.BadParameter("give it only once", context, parameter)
        return values[0] if values else None

    return click.option(*names, multiple=True, callback=only, **details)


def _flag(name: object) -> str:
    return "--" + str(name).replace("_", "-")


def parse_caption_options(given: dict[str, Any], flag: str | None = None) -> Any:
    from pydantic import ValidationError

    from attncap.config.data import CaptionOptions

    try:
        return CaptionOptions(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise click.BadParameter(message, param_hint=flag or _flag(first["loc"][0])) from error


def caption_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options for reading a caption file; the command gets them as `reading`.

    That is a `CaptionOptions`, in which only what the user gave is set.
    """

    @functools.wraps(command)
    def with_reading(*arguments: Any, **values: Any) -> Any:
        reading = parse_caption_options({name: values.pop(name) for name in _CAPTION_OPTIONS})
        return command(*arguments, reading=reading, **values)

    for name, details in reversed(_CAPTION_OPTIONS.items()):
        single_option(_flag(name), **details)(with_reading)
    return with_reading


tokens_option = click.option(
    "--tokens",
    type=click.Choice(["ptb", "whitespace", "characters"]),
    help="What counts as a word. Unset: characters for text without spaces, else ptb.",
)
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, metavar="FILE", help="A Python file of your own to load."
)
