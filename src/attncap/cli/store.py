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

    from attncap.cache.usage import stored_items
    from attncap.config.plugins import load_plugins
    from attncap.workflow.job import Record
    from attncap.workflow.locks import is_held
    from attncap.workflow.status import is_running

    # A job stores its result a moment before anything uses it.
    for folder in work.glob("*/") if free else ():
        if is_running(folder) or any(map(is_held, folder.glob("jobs/**/*.lock"))):
            raise AttncapError(f"a run is going on in {folder}; let it finish first")
    load_plugins(plugins)
    starts = {
        state[-1]: path.parents[2].name
        for path in work.glob("*/jobs/take_start/*.record.json")
        if (record := Record.load(path))
        for state in record.read.values()
    }
    items = [(item, item.size) for item in stored_items(work, starts)]
    for item, size in items:
        users = f"used by {', '.join(item.users)}" if item.users else "unused"
        click.echo(f"{tqdm.format_sizeof(size, 'B'):>7}  {item.path}  {item.what}; {users}")
        if free and not item.users:
            item.free()
    stored, unused = (
        tqdm.format_sizeof(sum(size for item, size in items if every or not item.users), "B")
        for every in (True, False)
    )
    outcome = "freed" if free else "unused, which --free deletes"
    click.echo(f"{stored} stored; {unused} {outcome}")
