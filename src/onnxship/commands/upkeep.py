"""`onnxship init`, `setup`, `serve` and `prune`."""

import os
import re
from contextlib import suppress
from pathlib import Path

import click
from pydantic import ByteSize

from onnxship.commands.nightly import catalog_option
from onnxship.core.errors import BadInput, explained
from onnxship.core.home import CATALOG_VARIABLE, catalog_path, home, output_root
from onnxship.settings.values import split_names


@click.command()
def init() -> None:
    """Write a catalog, its JSON Schema and a prefect.yaml into this folder."""
    from onnxship.deployments.project import PREFECT_FILE, TEMPLATES, write_project

    with explained("init"):
        files = write_project(Path())
    for path, written in files.items():
        click.echo(f"Wrote {path}" if written else f"Kept your {path}")
    if b"onnxship.flows" not in Path(PREFECT_FILE).read_bytes():
        click.echo(f"It has none of onnxship's deployments. Copy them from {TEMPLATES / PREFECT_FILE}")
    click.echo("List your models in the catalog, then run `onnxship nightly` or `onnxship serve`.")


@click.command()
@click.argument("names", metavar="RUNNER...", nargs=-1, required=True)
def setup(names: tuple[str, ...]) -> None:
    """Fetch what a target or runner needs, as in `onnxship setup web`, and see that it starts."""
    from onnxship.core.child import child_environment
    from onnxship.core.machine import describe_machine
    from onnxship.runtimes.lineup import runners_named

    os.environ.update(child_environment())
    with explained("setup"):
        for runner in runners_named(names, describe_machine(None)):
            runner.set_up()
            runner.prepare()
            click.echo(f"{runner.name} is ready: {runner.describe().version}")


@click.command()
@catalog_option
@click.option(
    "--port", type=click.IntRange(1, 65535), default=4200, metavar="N", help="Of the server. Default: 4200."
)
@click.option(
    "--allow",
    metavar="HOST",
    multiple=True,
    help="Also answer under this host name, such as a proxy's. Default: only localhost and 127.0.0.1.",
)
def serve(catalog: Path | None, port: int, allow: tuple[str, ...]) -> None:
    """Start a Prefect server on loopback, or use the configured one, and run the deployments."""
    from onnxship.catalog.entries import read_catalog
    from onnxship.core.child import child_environment
    from onnxship.deployments.origins import host_name

    hosts = [host_name(name) or "" for name in split_names(",".join(allow))]
    if not all(re.fullmatch(r"[\w.:-]+", host) for host in hosts):
        raise BadInput("--allow takes whole host names, as in prefect.example.com. Give each of them.")
    if catalog or os.environ.get(CATALOG_VARIABLE) or catalog_path().exists():
        catalog = read_catalog(catalog or catalog_path()).path
    # Prefect reads these when it is imported, and its runs inherit them.
    os.environ.update(child_environment())
    from onnxship.deployments import serving

    def announce(page: str, deployments: list[str]) -> None:
        click.echo(f"Serving {', '.join(deployments)}.")
        click.echo(
            f"The catalog is {catalog}." if catalog else "No nightly run: `onnxship init` writes a catalog."
        )
        click.echo(f"Releases from the form go to {output_root()}.")
        click.echo(f"The UI is at {page} (see Deployments). Stop with Ctrl-C.")

    with suppress(KeyboardInterrupt), explained("serve"):
        serving.serve(catalog, port, hosts, announce)


@click.command()
@click.option(
    "--keep",
    metavar="SIZE",
    help="How large the store may stay, in place of ONNXSHIP_STORE_LIMIT. Default: 20GB.",
)
def prune(keep: str | None) -> None:
    """Delete the store's least recently used entries, and logs older than 30 days."""
    from onnxship.commands.terminal import showing_progress
    from onnxship.core.prune import parse_size, prune, store_limit

    most = store_limit() if keep is None else parse_size(keep, "--keep")
    with showing_progress(), explained("prune"):
        pruned = prune(most)
    freed, kept = (ByteSize(size).human_readable(decimal=True, separator=" ") for size in pruned)
    click.echo(f"Freed {freed}. The store in {home()} now holds {kept}.")
