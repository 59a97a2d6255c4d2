"""Commands on files that exist already. They work while Prefect is down, and only `compare` needs torch."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from onnxship.commands.run import given, json_flag, options_for
from onnxship.commands.unattended import catalog_option
from onnxship.core import progress
from onnxship.core.child import Child
from onnxship.core.errors import RETRY_DELAYS, BadInput, GateRefused, TransientFault, explained
from onnxship.core.home import catalog_path, new_log
from onnxship.core.paths import expanded
from onnxship.settings import Settings
from onnxship.settings.destination import parse_destination
from onnxship.settings.values import split_names

T = TypeVar("T")

OF_THE_MODEL = ("task", "revision", "base", "processor", "trust_remote_code", "trust_pickle")
OF_THE_ROWS = ("data", "columns", "max_samples", "seed")
OF_THE_GATE = ("preprocess", "budget", "max_length", "batch")
OF_THE_RUNTIME = ("target", "oldest_runtime", "runner", "provider", "threads")
OPTIONS = (*OF_THE_MODEL, *OF_THE_ROWS, *OF_THE_GATE, *OF_THE_RUNTIME)


@click.command(params=list(options_for(OPTIONS)))
@click.argument("source", metavar="MODEL")
@click.argument("files", metavar="FILE.onnx...", nargs=-1, required=True, type=Path)
@json_flag
def compare(source: str, files: tuple[Path, ...], as_json: bool, **options: Any) -> int:
    """Put other tools' ONNX files of MODEL through the gate and the benchmark."""
    from onnxship.commands.terminal import print_comparison
    from onnxship.compare import comparison

    settings = Settings.parse({"source": source, **given(options)})
    found = _call("compare", comparison.compare, settings, [expanded(file) for file in files])
    if as_json:
        click.echo(found.model_dump_json(indent=2))
    else:
        print_comparison(found)
    return 0 if all(verdict.passed for verdict in found.verdicts) else GateRefused.exit_code


@click.command()
@click.argument("release", metavar="DIR|DESTINATION")
@click.option("--revision", help="A release's tag or version, or a branch on the Hub. Default: the live one.")
@click.option(
    "--runner", multiple=True, metavar="NAME", help="Where to run it, such as webgpu. Default: onnxruntime."
)
def verify(release: str, revision: str | None, runner: tuple[str, ...]) -> None:
    """Check a release's hashes and test vectors, in a folder or in a clean download."""
    from onnxship.publish.recheck import recheck

    click.echo(_call("verify", recheck, release, revision, split_names(*runner)))


@click.command()
@click.argument("destination")
@click.option("--last", type=click.IntRange(1), default=30, metavar="N", help="How many. Default: 30.")
@json_flag
def releases(destination: str, last: int, as_json: bool) -> None:
    """List the releases of DESTINATION, the newest first."""
    from onnxship.commands.terminal import print_table
    from onnxship.publish.history import history_row, list_releases

    found = _call("releases", list_releases, parse_destination(destination), last)
    if as_json:
        click.echo(json.dumps([release.model_dump(mode="json") for release in found], indent=2))
    else:
        print_table([history_row(release) for release in found])


@click.command()
@click.argument("destination")
@click.option("--to", metavar="REV", help="A tag or version. Default: the release before the live one.")
def rollback(destination: str, to: str | None) -> None:
    """Make an earlier release of DESTINATION the live one, and put a hold on the present one."""
    from onnxship.publish.rollback import choose_release, restore_release

    name = parse_destination(destination)
    chosen = _call("rollback", choose_release, name, to)
    published = _call("rollback", restore_release, name, chosen)
    state = "live again" if published.changed else "live"
    for warning in published.warnings:
        click.echo(f"Warning: {warning}")
    click.echo(f"{published.version} is {state}: {published.url}")


@click.command(params=list(options_for(OF_THE_ROWS)))
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_flag
def diff(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Say what changed from release A to B and, with --data, which rows' answers did.

    Each is a release folder, a destination for its live release, or DESTINATION@RELEASE.
    """
    from onnxship.commands.overviews import print_diff
    from onnxship.diff.comparison import diff_releases

    asked = Settings.parse({"source": Path(), **given(options)})
    if not asked.data and (unused := next(iter(given(options)), None)):
        raise BadInput(f"--{unused.replace('_', '-')} applies to the rows of --data. Give that too.")
    found = _call("diff", diff_releases, first, second, asked)
    if as_json:
        click.echo(found.model_dump_json(indent=2))
    else:
        print_diff(found)


@click.command()
@catalog_option
@json_flag
def status(catalog: Path | None, as_json: bool) -> None:
    """Show what is live for each model of the catalog, and renew the status page."""
    from onnxship.commands.overviews import print_status
    from onnxship.status.survey import survey

    found = _call("status", survey, catalog or catalog_path())
    if as_json:
        click.echo(found.model_dump_json(indent=2))
    else:
        print_status(found)


def _call(command: str, function: Callable[..., T], *args: object) -> T:
    """Call it in a child, which keeps the libraries' noise in the log, and retry what may heal.

    Prefect's own retries would need its server.
    """
    from onnxship.commands.terminal import showing_progress

    log = new_log(command)

    def attempt() -> T:
        with Child(log=log) as child:
            return child.call(command, function, *args)

    with showing_progress(), explained(command):
        for delay in RETRY_DELAYS:
            try:
                return attempt()
            except TransientFault as fault:
                progress.report(f"trying again in {delay:g} s. {fault}")
                time.sleep(delay)
        return attempt()
