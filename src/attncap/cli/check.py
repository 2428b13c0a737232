"""`attncap check`."""

from pathlib import Path

import click

from attncap.errors import AttncapError


@click.command("check", short_help="Hold an experiment's models to the contract.")
@click.argument("experiment", type=click.Path(path_type=Path))
@click.argument("variants", metavar="[VARIANT]...", nargs=-1)
def command(experiment: Path, variants: tuple[str, ...]) -> None:
    """Check on made-up data each model that the config EXPERIMENT runs, or each VARIANT."""
    from attncap.config.checking import merge
    from attncap.config.experiment import load_experiment
    from attncap.config.files import find_plugins, read_config, workflow_folder
    from attncap.training.contract import CHECKS

    root, given = workflow_folder(), find_plugins(read_config(experiment), [experiment])
    values = merge(read_config(root / "config.yaml"), given, {"run": variants} if variants else {})
    loaded, failed = load_experiment(values, root / "workflow" / "presets"), 0
    for name in dict.fromkeys(
        member for run in loaded.config.run for member in loaded.members(run)
    ):
        for check in CHECKS:
            try:
                check(loaded.trained(name).recipe.model)
                verdict = "ok"
            except Exception as error:  # the user's model may raise anything
                verdict, failed = f"FAILED\n{type(error).__name__}: {error}\n", failed + 1
            click.echo(f"{name}: {check.__name__.replace('_', ' ')}: {verdict}")
    if failed:
        raise AttncapError(f"{failed} of the checks failed")
