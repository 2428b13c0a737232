"""Runs one stage."""

import argparse
import gc
import importlib
import inspect
import json
import logging
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from attncap.config.plugins import load_plugins
from attncap.errors import AttncapError, InputError
from attncap.util.files import NO_ROOM
from attncap.workflow.job import Job, recording
from attncap.workflow.locks import sole_job

# Set where a whole run was started inside an allocation that has GPUs.
SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")

Stage = Callable[..., None]

log = logging.getLogger("attncap")


def _stage(name: str) -> Stage:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"attncap.stages.{module}"), function)


def _arguments(stage: Stage, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the stage takes, as its annotations have them."""
    hints, arguments = get_type_hints(stage, include_extras=True), {}
    for name in (name for name in hints if given.get(name) is not None):
        try:
            arguments[name] = TypeAdapter(hints[name]).validate_python(given[name])
        except ValidationError as error:
            raise InputError(f"{name}: {error}") from error
    return arguments


def run_job(name: str, job: Job) -> None:
    started, options = time.monotonic(), job.options
    # The code may have been edited since the plan, and a result must know what really made it.
    job = job.model_copy(update={"code": job.code.as_it_is_now()})
    load_plugins(options.plugins)
    stage = _stage(name)
    store = job.open_store()
    # Snakemake hands a job its threads in this variable.
    given = {**dict(options.compute), "threads": os.environ.get("OMP_NUM_THREADS"), "store": store}
    arguments = _arguments(stage, given | job.inputs | job.outputs | job.settings)
    if job.code.as_it_is_now() != job.code:  # edited even as it was imported
        os.execv(sys.executable, sys.orig_argv)
    if options.preflight:
        from attncap.stages.preflight import cut_short

        stage = cut_short(stage, job, started)
    with ExitStack() as stack:
        if "TORCHELASTIC_RUN_ID" not in os.environ:  # torchrun's launcher does the rest
            device = arguments.get("device", "cpu")
            asked = options.on_cluster and os.environ.get("GPUS", "0") != "0"  # the rule sets it
            if device != "cpu" and (asked or any(map(os.environ.get, SLURM_GPUS))):
                from attncap.util.runtime import require_reserved_gpu

                require_reserved_gpu()
            stack.enter_context(sole_job(job.lock_path))
            stack.enter_context(recording(job, store))
            # Which device `auto` means is logged when the stage takes it.
            log.info("on %s, with device %s", platform.node(), device)
        stage(**arguments)


def run_by_hand(name: str, words: list[str]) -> None:
    stage = _stage(name)
    parser = argparse.ArgumentParser(f"python -m attncap.stages {name}", description=stage.__doc__)
    parser.add_argument("--plugins", nargs="*", default=[])
    for key, parameter in inspect.signature(stage).parameters.items():
        if key != "store":
            parser.add_argument(
                f"--{key.replace('_', '-')}",
                type=lambda text: json.loads(text) if text.startswith("{") else text,
                nargs="*" if str(parameter.annotation).startswith("list[") else "?",
                required=parameter.default is parameter.empty,
            )
    given = vars(parser.parse_args(words))
    load_plugins(given["plugins"])
    stage(**_arguments(stage, given))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """`attncap run` shows the lines that are marked, and only logs the rest."""
        mark = "Warning: " if record.levelno >= logging.WARNING else ""
        return mark + super().format(record).replace("\n", f"\n{mark}")


def main(arguments: list[str]) -> int:
    if len(arguments) < 2 or "." not in arguments[0]:
        print("usage: python -m attncap.stages MODULE.FUNCTION JOB_FILE|--help", file=sys.stderr)
        return 2
    name, *words = arguments
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    try:
        if words[0].startswith("-"):
            run_by_hand(name, words)
        else:
            run_job(name, Job.load(Path(words[0])))
    except AttncapError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        if error.filename is None and error.errno not in NO_ROOM:
            raise
        print(f"Error: {error.filename or name}: {error.strerror}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    # Searching torch's millions of objects for garbage, on import and on exit, takes half a second.
    gc.set_threshold(100_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
