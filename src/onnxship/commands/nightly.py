"""`onnxship nightly`."""

import json
from pathlib import Path

import click

from onnxship.commands.run import json_flag
from onnxship.core.home import CATALOG, CATALOG_VARIABLE, catalog_path
from onnxship.core.paths import expanded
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
@json_flag
@click.pass_context
def nightly(
    context: click.Context, catalog: Path | None, models: tuple[str, ...], force: bool, as_json: bool
) -> int:
    """Release every model of the catalog that changed."""
    from onnxship.api.ship import flow_process
    from onnxship.catalog.entries import read_catalog
    from onnxship.catalog.outcome import summarize
    from onnxship.commands.terminal import print_table, showing_progress
    from onnxship.deployments.session import run_night
    from onnxship.publish.last_words import telling_of_uploads

    # click gives an option one value, so the names after the first arrive as extra arguments.
    if context.args and not models:
        raise click.UsageError(f"Put --models or --catalog before '{context.args[0]}'.")
    catalog = catalog or catalog_path()
    entries = read_catalog(catalog)
    names = entries.choose(split_names(" ".join([*models, *context.args])))
    with (
        showing_progress(),
        telling_of_uploads({name: entries.entry(name).push for name in names}),
        flow_process("nightly", {CATALOG_VARIABLE: str(catalog)}) as (child, log),
    ):
        child.result()
        outcomes = child.call("the night", run_night, names if models else [], force)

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
