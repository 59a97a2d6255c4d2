"""`onnxship.ship()`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxship import progress
from onnxship.child import Child
from onnxship.deployments.session import prepare_process, run_flow
from onnxship.errors import BadInput, GateRefused, OnnxshipError, TransientFault, explained
from onnxship.home import new_log
from onnxship.machine import take_turn
from onnxship.release.result import Release
from onnxship.settings import Settings


def ship(source: str | Path, **options: Any) -> Release:
    """Take a checkpoint folder or a Hub id to a verified ONNX release.

    The options are those of `onnxship run`, with underscores. Raises an `OnnxshipError` if there is no
    release. Prefect and torch run in other processes, so the caller's state is left as it was.
    """
    settings = Settings.parse({"source": source, **options})
    settings = settings.model_copy(update={"out": settings.folder})
    log = new_log(settings.label)
    try:
        with explained("onnxship"), Child(log=log) as child:
            child.start("importing Prefect", prepare_process, log)
            _preflight(settings, log)
            child.result()
            return child.call("the flow", run_flow, settings)
    except (BadInput, GateRefused):
        raise
    except OnnxshipError as error:
        error.add_note(f"The log is in {log}")
        raise


def _preflight(settings: Settings, log: Path) -> None:
    """Report bad input before Prefect starts, which can take half a minute. Retries are left to the flow."""
    from onnxship.steps.preflight import preflight

    with (
        suppress(TransientFault),
        progress.step("checks"),
        take_turn(alone=False),
        Child(log=log) as child,
    ):
        child.call("checking the input", preflight, settings, timeout=settings.timeout)
