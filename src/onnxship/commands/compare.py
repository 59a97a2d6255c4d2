"""`onnxship compare`."""

from pathlib import Path
from typing import Any

import click

from onnxship.commands.releases import calling
from onnxship.commands.run import given, json_flag, options_for
from onnxship.core.errors import GateRefused
from onnxship.core.paths import expanded
from onnxship.settings import Settings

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
    with calling("compare") as call:
        found = call(comparison.compare, settings, [expanded(file) for file in files])
    if as_json:
        click.echo(found.model_dump_json(indent=2))
    else:
        print_comparison(found)
    return 0 if all(verdict.passed for verdict in found.verdicts) else GateRefused.exit_code
