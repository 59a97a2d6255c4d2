"""The `onnxship` command."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import click

from onnxship.errors import GateRefused, OnnxshipError
from onnxship.options.base import trait
from onnxship.settings import Settings

INTERRUPTED = 130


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


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnxship")
def onnxship() -> None:
    """From a PyTorch checkpoint to a verified, published ONNX release."""


@onnxship.command(params=list(_options()))
@click.argument("source")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
def run(source: str, as_json: bool, **options: Any) -> None:
    """Export, quantize, verify and benchmark SOURCE, a checkpoint folder or a Hub id."""
    from onnxship.api import ship
    from onnxship.terminal import print_release, showing_progress

    with showing_progress():
        release = ship(source, **{name: value for name, value in options.items() if value not in (None, ())})
    if as_json:
        click.echo(release.model_dump_json(indent=2))
    else:
        print_release(release)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    details: dict[str, Any] = {}
    try:
        sys.exit(onnxship.main(arguments, prog_name="onnxship", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "onnxship"
        code, message = error.exit_code, f"{error.format_message()} See '{command} --help'."
    except click.Abort:
        code, message = INTERRUPTED, "Interrupted. Run the same command again to resume."
    except OnnxshipError as error:
        code, message = error.exit_code, "\n".join([str(error), *getattr(error, "__notes__", [])])
        if isinstance(error, GateRefused):
            details["verdicts"] = [verdict.model_dump(mode="json") for verdict in error.verdicts]
    click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        click.echo(json.dumps({"status": "failed", "exit_code": code, "error": message, **details}, indent=2))
    sys.exit(code)
