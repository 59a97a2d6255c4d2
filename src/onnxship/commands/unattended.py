"""The commands for unattended runs: making a project, running its catalog, and keeping up its machine."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import click
from pydantic import ByteSize

from onnxship.commands.run import json_flag
from onnxship.core.child import child_environment
from onnxship.core.errors import BadInput, explained
from onnxship.core.home import CATALOG, CATALOG_VARIABLE, catalog_path, home, output_root
from onnxship.core.machine import describe_machine
from onnxship.core.paths import expanded
from onnxship.runtimes.lineup import runners_named
from onnxship.settings.values import split_names

catalog_option = click.option(
    "--catalog",
    metavar="FILE",
    callback=lambda context, parameter, given: given and expanded(given).absolute(),
    help=f"Default: {CATALOG_VARIABLE}, or else {CATALOG}.",
)


@click.command(context_settings={"allow_extra_args": True})
@catalog_option
@click.option("--models", metavar="NAME...", multiple=True, help="Only these models. Default: all.")
@click.option("--force", is_flag=True, help="Rebuild and publish them, changed or not.")
@click.option(
    "--allow", metavar="A,B", default="", help="What should not stop these models, for this run only."
)
@json_flag
@click.pass_context
def nightly(
    context: click.Context,
    catalog: Path | None,
    models: tuple[str, ...],
    force: bool,
    allow: str,
    as_json: bool,
) -> int:
    """Release every model of the catalog that changed."""
    from onnxship.api.ship import flow_process
    from onnxship.catalog.entries import read_catalog
    from onnxship.catalog.outcome import summarize
    from onnxship.commands.terminal import print_table, showing_progress
    from onnxship.deployments.session import run_night
    from onnxship.publish.last_words import telling_of_uploads
    from onnxship.settings.form import read_allow

    # click gives an option one value, so the names after the first arrive as extra arguments.
    if context.args and not models:
        raise click.UsageError(f"Put --models or --catalog before '{context.args[0]}'.")
    catalog = catalog or catalog_path()
    entries = read_catalog(catalog)
    names = entries.choose(split_names(*models, *context.args), allowing=read_allow(allow))
    with (
        showing_progress(),
        telling_of_uploads({name: entries.entry(name).push for name in names}),
        flow_process("nightly", {CATALOG_VARIABLE: str(catalog)}) as (child, log),
    ):
        child.result()
        outcomes = child.call("the night", run_night, names if models else [], force, allow)

    failed = any(outcome.status == "failed" for outcome in outcomes)
    if as_json:
        fields = {"model", "status", "detail"}
        click.echo(json.dumps([outcome.model_dump(include=fields) for outcome in outcomes], indent=2))
    else:
        print_table([outcome.row for outcome in outcomes])
        click.echo(summarize(outcomes))
        if failed:
            click.echo(f"The log is in {log}")
    return int(failed)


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
    from onnxship.deployments.origins import host_name

    hosts = [host_name(name) or "" for name in split_names(*allow)]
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
    from onnxship.core.prune import prune, store_limit

    with showing_progress(), explained("prune"):
        pruned = prune(store_limit(keep))
    freed, kept = (ByteSize(size).human_readable(decimal=True, separator=" ") for size in pruned)
    click.echo(f"Freed {freed}. The store in {home()} now holds {kept}.")
