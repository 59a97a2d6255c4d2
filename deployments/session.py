"""Running one flow from a process of our own, on the configured server or on Prefect's embedded one."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from uuid import UUID

from filelock import FileLock

from onnxship import progress
from onnxship.errors import OutsideFault, first_line
from onnxship.home import LOG_VARIABLE
from onnxship.machine import take_turn
from onnxship.release.result import Release
from onnxship.settings import Settings

# Prefect's own limit of 20 s is too short to create its database on a small machine.
STARTUP_SECONDS = 300
RECORDS_SECONDS = 30


def prepare_process(log: Path) -> None:
    """This changes the process for good, so it is meant for a child."""
    os.environ[LOG_VARIABLE] = str(log)
    os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "true"
    import_module("onnxship.flows.model")


def run_flow(settings: Settings) -> Release:
    from onnxship.flows.model import release_model

    started: set[str] = set()
    with _server(), progress.observed(lambda update: started.add(update.step)):
        try:
            state = release_model(settings, return_state=True)
        finally:
            _send_queued_records()
        _await_task_records(state.state_details.flow_run_id, len(started - {""}))
        return state.result()


@contextmanager
def _server() -> Iterator[None]:
    from prefect import get_client
    from prefect.settings import get_current_settings

    configured = get_current_settings()
    if configured.api.url:
        with get_client(sync_client=True) as client:
            problem = client.api_healthcheck()
        if problem:
            raise OutsideFault(
                f"The Prefect server at {configured.api.url} does not answer ({first_line(problem)}). "
                "Start it, or unset PREFECT_API_URL to use the embedded one."
            )
        yield
        return

    from prefect.server.api.server import SubprocessASGIServer

    progress.send(progress.Update("Prefect", "starting the embedded server"))
    server = SubprocessASGIServer()
    try:
        # Two servers that create the same database at once both fail.
        with FileLock(configured.home / "onnxship-start.lock"), take_turn(alone=False):
            try:
                server.start(timeout=STARTUP_SECONDS)
            except RuntimeError as error:
                raise OutsideFault(
                    f"Prefect's embedded server did not start ({first_line(error)}). "
                    "Set PREFECT_HOME to an empty folder, or PREFECT_API_URL to a running server."
                ) from None
        yield
    finally:
        server.stop()


def _send_queued_records() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=RECORDS_SECONDS)
    APILogWorker.drain_all(timeout=RECORDS_SECONDS)


def _await_task_records(flow_run: UUID | None, tasks: int) -> None:
    """The server records task runs in the background, and the embedded one would stop before it is done."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.settings import get_current_settings

    if flow_run is None or get_current_settings().api.url:
        return
    deadline = time.monotonic() + RECORDS_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[flow_run])))
            if sum(bool(run.state and run.state.is_final()) for run in runs) >= tasks:
                return
            time.sleep(0.2)
