"""`attncap run`."""

import hashlib
import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from attncap.cli.options import caption_options, single_option, tokens_option
from attncap.errors import AttncapError, ConfigError

if TYPE_CHECKING:
    from attncap.config.data import CaptionOptions
    from attncap.config.experiment import Experiment

OWN_DATA_VARIANTS = ["soft", "updown"]
# Snakemake's options that stop short of the targets.
_NO_WHOLE_RUN = (
    *("dryrun", "until", "omit_from", "allowed_rules", "touch", "unlock"),
    *("summary", "dag", "rulegraph", "lint", "list_rules"),
)


class RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let `--variants soft hard` mean `--variants soft,hard`."""
        joined: list[str] = []
        for argument in args:
            if joined[-2:-1] == ["--variants"] and re.fullmatch(r"\w[\w,-]*", argument):
                joined[-1] += f",{argument}"
            else:
                joined.append(argument)
        if "--" in joined:
            # click takes one for itself, and Snakemake needs one between options and targets.
            joined.insert(joined.index("--"), "--")
        return super().parse_args(ctx, joined)


@click.command(
    "run",
    cls=RunCommand,
    short_help="Train, decode and score an experiment.",
    context_settings={"ignore_unknown_options": True},
)
@click.argument("arguments", metavar="[EXPERIMENT] [SNAKEMAKE OPTIONS]...", nargs=-1)
@single_option(
    "--images", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Your photos."
)
@single_option(
    "--captions",
    type=click.Path(exists=True, path_type=Path),
    help="Their captions: a file, or a folder of photos with a .txt beside each.",
)
@single_option("--variants", help="The variants to run, such as soft,updown; or 'all'.")
@single_option("--from", "start", metavar="MODEL", help="Fine-tune this model file, or 'ready'.")
@click.option("--backbone", metavar="NAME", help="The network for models trained from nothing.")
@click.option("--name", help="The experiment's folder under results/ and work/.")
@click.option(
    "--configfile",
    "overlays",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Further settings, laid over the experiment's.",
)
@click.option(
    "--keep-models",
    is_flag=True,
    help="Keep stored features and models, though attncap's code has changed.",
)
@tokens_option
@click.option(
    "--case-and-punctuation", is_flag=True, help="Train models to write capitals and punctuation."
)
@click.option(
    "--preflight",
    is_flag=True,
    help="Take a few images through every stage, and estimate the whole run's time and space.",
)
@caption_options
def command(
    arguments: tuple[str, ...],
    images: Path | None,
    captions: Path | None,
    variants: str | None,
    start: str | None,
    backbone: str | None,
    name: str | None,
    overlays: tuple[Path, ...],
    keep_models: bool,
    tokens: str | None,
    case_and_punctuation: bool,
    preflight: bool,
    reading: "CaptionOptions",
) -> None:
    """Run the workflow in the current folder, and print its table.

    EXPERIMENT is scenes (the default), flickr8k, flickr30k, coco50k, coco, or a config file. Or
    bring your own data with --images and --captions. Options that are not listed here go to
    Snakemake, whose own output goes to a log unless -n, -p or --verbose is among them.
    """
    from attncap.config.checking import merge
    from attncap.config.files import find_plugins, read_config, workflow_folder
    from attncap.config.start import TUNED, UNTOUCHED

    root, rest = workflow_folder(), list(arguments)
    files = _experiment_files(rest.pop(0), root) if rest and not rest[0].startswith("-") else []
    files += overlays
    defaults, settings = (
        read_config(root / "config.yaml"),
        find_plugins(merge(*map(read_config, files)), files),
    )

    paths = {"images": images, "captions": captions}
    dataset: dict[str, Any] = {key: str(path.absolute()) for key, path in paths.items() if path}
    if dataset and not files and len(dataset) < 2 and not (captions and captions.is_dir()):
        raise click.UsageError("your own data needs both --images and --captions")
    if dataset and not files:
        settings["run"] = OWN_DATA_VARIANTS
    writing = {"tokens": tokens, "case_and_punctuation": case_and_punctuation}
    dataset |= {key: value for key, value in writing.items() if value}
    if dataset := dataset | reading.model_dump(exclude_unset=True):
        settings = merge(settings, {"dataset": dataset})
    if variants is not None:
        names = variants.replace(",", " ").split()
        settings["run"] = defaults["run"] if names == ["all"] else names
    if start is not None:
        if backbone and variants is None:
            raise click.UsageError(
                "a tuned model keeps its own backbone; add --variants for others"
            )
        others = settings["run"] if variants is not None else []
        settings |= {"from": start, "run": [UNTOUCHED, TUNED, *others]}
    if backbone is not None:
        settings = merge(settings, {"features": {"grid": _grid_of(backbone)}})
    if name is not None:
        settings["experiment"] = name
    if keep_models:
        settings["keep_models"] = True
    if preflight:
        settings["preflight"] = True
    _run(root, merge(defaults, settings), [_with_profile(word, root) for word in rest], files)


def _grid_of(network: str) -> dict[str, str]:
    from attncap.util.files import read_json

    if (config := Path(network, "config.json").expanduser()).is_file():
        is_timm = "architecture" in read_json(config)
    else:
        is_timm = "/" not in network or network.startswith(("timm/", "hf-hub:"))
    return {"source": "timm" if is_timm else "transformers", "network": network}


def _experiment_files(name: str, root: Path) -> list[Path]:
    packaged = {path.stem: [path] for path in (root / "workflow" / "experiments").glob("*.yaml")}
    packaged["scenes"] = []
    if Path(name).is_file():
        return [Path(name)]
    if name not in packaged:
        raise ConfigError(
            f"{name}: no such config file, and not one of the experiments "
            f"{', '.join(sorted(packaged))}"
        )
    return packaged[name]


def _with_profile(argument: str, root: Path) -> str:
    """With no checkout, `workflow/profiles/slurm` means the packaged one."""
    flag, equals, value = argument.rpartition("=")
    if value.startswith("workflow/profiles/") and not Path(value).exists():
        return f"{flag}{equals}{root / value}"
    return argument


def _run(root: Path, settings: dict[str, Any], arguments: list[str], files: list[Path]) -> None:
    from snakemake.cli import parse_config

    from attncap.cli.snakemake_options import parse_snakemake_options
    from attncap.cli.watch import run_aloud, run_quietly
    from attncap.config.checking import merge
    from attncap.config.experiment import load_experiment
    from attncap.config.files import as_typed
    from attncap.data.location import locate
    from attncap.util.files import write_text

    options = parse_snakemake_options(arguments)
    try:
        values = as_typed(merge(settings, parse_config(options.config)), [], options.config or [])
        experiment = load_experiment(values, root / "workflow" / "presets")
        config = experiment.config
        if config.dataset.name != "scenes" and not config.tables_only and not options.directory:
            locate(config.dataset, config.work_dir / "downloads", check=True)
    except (ConfigError, ValueError) as error:
        raise ConfigError("".join(f"{file}: " for file in files[-1:]) + str(error)) from None

    # Cluster jobs read this file again, so it must stay, and must not change under them.
    folder, text = Path(options.directory or "."), json.dumps(settings, indent=1)
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    configfile = (folder / ".snakemake" / "configs" / f"{digest}.json").absolute()
    write_text(configfile, text)

    launcher = [sys.executable, "-m", "snakemake", "--configfile", str(configfile)]
    if not (options.cores or options.jobs or options.profile or options.workflow_profile):
        launcher += ["--cores", "all"]
    launcher += ["--snakefile", str(root / "Snakefile")]
    logs, command = folder / config.work_dir / experiment.name / "logs", [*launcher, *arguments]
    if config.preflight and _made_table(options):
        from attncap.cli.preflight import run_preflight

        run_preflight(command, experiment, folder)
        return
    if options.dryrun or options.verbose or options.printshellcmds:
        failed = run_aloud(command)
    else:
        failed = run_quietly(command, logs / "snakemake.log", experiment.name, folder)
    if failed:
        raise AttncapError(f"the workflow failed; the cause is above, and each job's log in {logs}")
    if _made_table(options):
        _show_table(experiment, folder)


def _made_table(options: Namespace) -> bool:
    """If not, the table on disk may be an earlier run's."""
    others_given = any(getattr(options, name) for name in _NO_WHOLE_RUN)
    targets = {Path(target).name for target in options.targets or ["all"]}
    return not others_given and bool(targets & {"all", "tables", "pdf", "comparison.md"})


def _show_table(experiment: "Experiment", folder: Path) -> None:
    table = folder / experiment.results / "tables" / "comparison.md"
    if table.exists():
        models = folder / experiment.config.work_dir / experiment.name / "models"
        click.echo(f"\n{table.read_text('utf-8')}")
        click.echo(f"Results: {folder / experiment.results}\nModels:  {models}")
