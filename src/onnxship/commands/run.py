"""`onnxship run`."""

import json
import os
from collections.abc import Collection, Iterator
from typing import Any

import click

from onnxship.core.child import child_environment
from onnxship.core.errors import explained
from onnxship.settings import Settings
from onnxship.settings.values import trait

json_flag = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")


def options_for(names: Collection[str]) -> Iterator[click.Parameter]:
    """One option for each setting. Values stay text here, and `Settings` reads them."""
    for name, field in (item for item in Settings.model_fields.items() if item[0] in names):
        flag, description = f"--{name.replace('_', '-')}", field.description
        if field.annotation is bool:
            yield click.Option([flag], is_flag=True, help=description)
        elif name != "source":
            default = f" Default: {field.default}." if field.default else ""
            metavar = trait(field, "metavar") or name.upper()
            metavar, repeatable = metavar.removesuffix("..."), metavar.endswith("...")
            yield click.Option([flag], metavar=metavar, multiple=repeatable, help=f"{description}{default}")


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


@click.command(params=list(options_for(Settings.model_fields)))
@click.argument("source")
@click.option("--dry-run", is_flag=True, help="Only show how the input is understood, and what is stored.")
@json_flag
def run(source: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Export, quantize, verify and benchmark SOURCE, a checkpoint, a Hub id or an ONNX file."""
    if dry_run:
        _show_dry_run(Settings.parse({"source": source, **given(options)}), as_json)
        return
    from onnxship.api.ship import ship
    from onnxship.commands.terminal import print_release, showing_progress

    with showing_progress():
        release = ship(source, **given(options))
    if as_json:
        click.echo(release.model_dump_json(indent=2))
    else:
        print_release(release)


def _show_dry_run(settings: Settings, as_json: bool) -> None:
    os.environ.update(child_environment())  # The libraries read these as they are imported.
    from onnxship.commands.dry_run import dry_run

    with explained("the dry run"):
        findings = dry_run(settings)
    lines = (f"{topic + ':':<17}{finding}" for topic, finding in findings.items())
    click.echo(json.dumps(findings, indent=2) if as_json else "\n".join(lines))
