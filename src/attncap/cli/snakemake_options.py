"""The options that `attncap run` hands on to Snakemake."""

from argparse import Namespace
from typing import NoReturn

import click
from snakemake.cli import get_argument_parser

from attncap.config.checking import suggest


def parse_snakemake_options(arguments: list[str]) -> Namespace:
    """A mistake gets one line, in place of Snakemake's whole usage."""

    def refuse(message: str) -> NoReturn:
        raise click.UsageError(message)

    parser = get_argument_parser()
    parser.error = refuse
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        flag, command = unknown[0].partition("=")[0], click.get_current_context().command
        ours = [name for parameter in command.params for name in parameter.opts]
        close = suggest(flag, ours) or suggest(flag, parser._option_string_actions)
        refuse(f"neither attncap nor Snakemake has the option {flag}{close}")
    return options
