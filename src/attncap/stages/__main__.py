"""Runs one stage from the command line."""

import argparse
import gc
import importlib
import inspect
import logging
import os
import platform
import sys
import time
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from attncap.config.plugins import load_plugins, planning
from attncap.errors import AttncapError
from attncap.scheduling.locks import sole_job
from attncap.util.files import NO_ROOM
from attncap.util.stamps import stamping

PLAIN_TYPES = (str, int, float, bool, Path)
# Set where a whole run was started inside an allocation that has GPUs.
SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")

log = logging.getLogger("attncap")


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        others = [option for option in typing.get_args(hint) if option is not type(None)]
        if len(others) == 1:
            return others[0]
    return hint


def _converter(hint: Any) -> Callable[[str], Any]:
    adapter = TypeAdapter(hint)
    plain = hint in PLAIN_TYPES or typing.get_origin(hint) is typing.Literal

    def convert(text: str) -> Any:
        try:
            return adapter.validate_python(text) if plain else adapter.validate_json(text)
        except ValidationError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


def _parser(name: str, stage: Callable[..., None]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m attncap.stages {name}", description=stage.__doc__)
    hints = typing.get_type_hints(stage, include_extras=True)
    for parameter in inspect.signature(stage).parameters.values():
        hint = _without_none(hints[parameter.name])
        many = typing.get_origin(hint) is list
        required = parameter.default is parameter.empty
        parser.add_argument(
            "--" + parameter.name.replace("_", "-"),
            type=_converter(typing.get_args(hint)[0] if many else hint),
            # A rule passes an option with no value when it has no such input.
            nargs="*" if many else None if required else "?",
            required=required,
            default=argparse.SUPPRESS,
        )
    return parser


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """`attncap run` shows the lines that are marked, and only logs the rest."""
        mark = "Warning: " * (record.levelno >= logging.WARNING)
        return mark + super().format(record).replace("\n", f"\n{mark}")


@contextmanager
def _as_job(known: argparse.Namespace, device: str | None) -> Iterator[None]:
    """What a stage does besides its work when the workflow runs it."""
    if not known.stamp or "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun's launcher does it
        yield
        return
    if device not in (None, "cpu") and (known.gpus or any(map(os.environ.get, SLURM_GPUS))):
        from attncap.util.runtime import require_reserved_gpu

        require_reserved_gpu()
    stamp, settings = Path(known.stamp[0]), known.stamp[1]
    with sole_job(stamp.with_suffix(".lock")), stamping(stamp, settings, known.reads, known.writes):
        # Which device `auto` means is logged when the stage takes it.
        log.info("on %s, with device %s", platform.node(), device or "cpu")
        yield


def main(arguments: list[str]) -> int:
    if not arguments or "." not in arguments[0]:
        print("usage: python -m attncap.stages MODULE.FUNCTION [--help]", file=sys.stderr)
        return 2
    started, (module, _, function) = time.monotonic(), arguments[0].rpartition(".")
    stage = getattr(importlib.import_module(f"attncap.stages.{module}"), function)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    # First, since the other options' settings may be a plugin's.
    shared = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    shared.add_argument("--plugins", nargs="*", default=[])
    shared.add_argument("--stamp", nargs=2)  # its path, and the digest of the rule's settings
    shared.add_argument("--reads", nargs="*", default=[])
    shared.add_argument("--writes", nargs="*", default=[])
    shared.add_argument("--gpus", type=int, default=0)  # as many as it asked a cluster for
    shared.add_argument("--preflight")
    known, own = shared.parse_known_args(arguments[1:])
    try:
        with planning() if module == "package" else nullcontext():  # it builds no model
            load_plugins(known.plugins)
            options = vars(_parser(arguments[0], stage).parse_args(own))
            if known.preflight:
                from attncap.stages.preflight import cut_short

                stage = cut_short(stage, known.preflight, known.writes, started)
            with _as_job(known, options.get("device")):
                stage(**{name: value for name, value in options.items() if value is not None})
    except AttncapError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        if error.filename is None and error.errno not in NO_ROOM:
            raise
        print(f"Error: {error.filename or arguments[0]}: {error.strerror}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    # Searching torch's millions of objects for garbage, on import and on exit, takes half a second.
    gc.set_threshold(100_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
