"""`onnxship verify`, `releases` and `rollback`. They need no torch, and work while Prefect is down."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from onnxship.commands.run import json_flag
from onnxship.settings.values import split_names


@click.command()
@click.argument("release", metavar="DIR|REPO")
@click.option("--revision", help="A tag, branch or commit of the repo. Default: main.")
@click.option(
    "--runner",
    "runners",
    multiple=True,
    metavar="NAME",
    help="Where to run it, such as webgpu. Default: onnxruntime.",
)
def verify(release: str, revision: str | None, runners: tuple[str, ...]) -> None:
    """Check a release's hashes and test vectors, in a folder or in a clean download."""
    from onnxship.publish.recheck import recheck

    with calling("verify") as call:
        found = call(recheck, release, revision, split_names(",".join(runners)))
    click.echo(found)


@click.command()
@click.argument("repo")
@click.option("--last", type=click.IntRange(1), default=30, metavar="N", help="How many. Default: 30.")
@json_flag
def releases(repo: str, last: int, as_json: bool) -> None:
    """List the releases of REPO, the newest first."""
    from onnxship.commands.terminal import print_table
    from onnxship.publish.history import history_table, list_releases

    with calling("releases") as call:
        found = call(list_releases, repo, last)
    if as_json:
        click.echo(json.dumps([release.model_dump(mode="json") for release in found], indent=2))
    else:
        print_table(history_table(found))


@click.command()
@click.argument("repo")
@click.option("--to", metavar="REV", help="A tag or commit. Default: the release before the live one.")
def rollback(repo: str, to: str | None) -> None:
    """Make an earlier release of REPO the live one, and put a hold on the present one."""
    from onnxship.publish.rollback import choose_release, restore_release

    with calling("rollback") as call:
        published = call(restore_release, repo, call(choose_release, repo, to))
    state = "live again" if published.changed else "live"
    for warning in published.warnings:
        click.echo(f"Warning: {warning}")
    click.echo(f"{published.version} is {state}: {published.url}")


@contextmanager
def calling(command: str) -> Iterator[Callable[..., Any]]:
    """Run functions in a child, which keeps the libraries' noise in the log, and retry what may heal."""
    from onnxship.commands.terminal import showing_progress
    from onnxship.core.child import Child
    from onnxship.core.errors import explained
    from onnxship.core.home import new_log
    from onnxship.core.retries import retrying

    log = new_log(command)

    def call(function: Callable[..., object], *args: object) -> object:
        with Child(log=log) as child:
            return child.call(command, function, *args)

    with showing_progress(), explained(command):
        yield lambda *work: retrying(call, *work)
