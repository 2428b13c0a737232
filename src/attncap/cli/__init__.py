"""The `attncap` command. Each subcommand imports its heavy libraries only when it runs."""

import importlib
import logging
from typing import Any

import click

from attncap.errors import AttncapError

COMMANDS = ("caption", "serve", "run", "status", "inspect", "score", "check", "store")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"attncap.cli.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AttncapError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            if error.name not in ("fcntl", "resource"):
                raise
            raise click.ClickException("on Windows, run this command under WSL") from error
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="attncap")
def main() -> None:
    """Train, run and score attention-based image captioners."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("attncap").setLevel(logging.INFO)
