"""`onnxship run`."""

from collections.abc import Iterator
from typing import Any

import click

from onnxship.settings import Settings
from onnxship.settings.base import trait

json_flag = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")


def _options() -> Iterator[click.Parameter]:
    """One option for each setting. Values stay text here, and `Settings` reads them."""
    for name, field in Settings.model_fields.items():
        flag, description = f"--{name.replace('_', '-')}", field.description
        if field.annotation is bool:
            yield click.Option([flag], is_flag=True, help=description)
        elif name != "source":
            default = f" Default: {field.default}." if field.default else ""
            metavar = trait(field, "metavar") or name.upper()
            metavar, repeatable = metavar.removesuffix("..."), metavar.endswith("...")
            yield click.Option([flag], metavar=metavar, multiple=repeatable, help=f"{description}{default}")


@click.command(params=list(_options()))
@click.argument("source")
@json_flag
def run(source: str, as_json: bool, **options: Any) -> None:
    """Export, quantize, verify and benchmark SOURCE, a checkpoint folder or a Hub id."""
    from onnxship.api.ship import ship
    from onnxship.commands.terminal import print_release, showing_progress

    with showing_progress():
        release = ship(source, **{name: value for name, value in options.items() if value not in (None, ())})
    if as_json:
        click.echo(release.model_dump_json(indent=2))
    else:
        print_release(release)
