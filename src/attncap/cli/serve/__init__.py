"""`attncap serve`."""

import contextlib
from pathlib import Path

import click

from attncap.cli.options import plugin_option


@click.command("serve", short_help="Caption photos on a local web page.")
@click.argument("models", metavar="[MODEL]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free one.")
@click.option("--host", default="127.0.0.1", help="The address to listen on, if not loopback.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@plugin_option
def command(
    models: tuple[Path, ...], port: int, host: str, device: str, plugins: tuple[str, ...]
) -> None:
    """Serve a page on which to drop a photo, and see where each word of its captions looked.

    Each MODEL file is shown by itself, beside the others. `ready` is the ready model, and the
    default.
    """
    from attncap.cli.serve.server import Server
    from attncap.config.start import READY
    from attncap.inference.captioner import Captioner

    paths = list(dict.fromkeys(models)) or [Path(READY)]
    names = [path.name.removesuffix(".safetensors") for path in paths]
    # Listening first, so that a port in use is known before a download.
    with Server(host, port) as server:
        for name, path in zip(names, paths, strict=True):
            label = click.format_filename(name if names.count(name) == 1 else path)
            server.captioners[label] = Captioner(path, device=device, plugins=plugins)
        if not server.is_local:
            click.echo(f"Warning: anyone who can reach {host} can use this page.", err=True)
        click.echo(f"Open {server.url} in a browser. Ctrl-C stops it.")
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
