"""The `onnxship` command."""

import json
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from onnxship.commands.releases import compare, diff, releases, rollback, status, verify
from onnxship.commands.run import run
from onnxship.commands.unattended import init, nightly, prune, serve, setup
from onnxship.core.errors import GateRefused, OnnxshipError

COMMANDS = [run, nightly, status, compare, verify, releases, diff, rollback, init, setup, serve, prune]
INTERRUPTED = 130


@click.group(
    commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="onnxship")
def onnxship() -> None:
    """From a PyTorch checkpoint to a verified, published ONNX release."""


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
    except click.Abort as abort:
        notes = getattr(abort.__cause__, "__notes__", [])
        code, message = INTERRUPTED, "\n".join(["Interrupted. Run the same command again to resume.", *notes])
    except OnnxshipError as error:
        code, message = error.exit_code, "\n".join([str(error), *getattr(error, "__notes__", [])])
        if isinstance(error, GateRefused):
            details["verdicts"] = [verdict.model_dump(mode="json") for verdict in error.verdicts]
    click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        click.echo(json.dumps({"status": "failed", "exit_code": code, "error": message, **details}, indent=2))
    sys.exit(code)
