"""`attncap store`."""

from pathlib import Path

import click

from attncap.errors import AttncapError


@click.command("store", short_help="Show the stored features and models, and free unused ones.")
@click.argument(
    "work", default="work", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--free", is_flag=True, help="Delete what no experiment in the folder uses.")
@click.option("--plugin", "plugins", multiple=True, help="A plugin that made some of the features.")
def command(work: Path, free: bool, plugins: tuple[str, ...]) -> None:
    """List the features, models and checkpoints in the WORK folder, and what uses each."""
    from tqdm import tqdm

    from attncap.config.plugins import load_plugins, planning
    from attncap.stages.storage import stored_items

    # A job stores its result a moment before anything uses it.
    if free and any(Path(".snakemake", "locks").glob("*")):
        raise AttncapError("a run is going on in this folder, or was killed; let it finish first")
    with planning():
        load_plugins(plugins)
        items = [(item, item.size) for item in stored_items(work)]
    for item, size in items:
        users = f"used by {', '.join(item.users)}" if item.users else "unused"
        click.echo(f"{tqdm.format_sizeof(size, 'B'):>7}  {item.path}  {item.what}; {users}")
        if free and not item.users:
            item.path.unlink()
    stored, unused = (
        tqdm.format_sizeof(sum(size for item, size in items if every or not item.users), "B")
        for every in (True, False)
    )
    outcome = "freed" if free else "unused, which --free deletes"
    click.echo(f"{stored} stored; {unused} {outcome}")
