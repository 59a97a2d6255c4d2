"""Reaching a Prefect server: the configured one, or else the embedded one for the length of a run."""

import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from filelock import FileLock
from prefect import get_client, settings
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings

from onnxship.core import progress
from onnxship.core.errors import OutsideFault, first_line
from onnxship.core.machine import take_turn
from onnxship.tasks.isolation import latest_task_runs

# Prefect's own limit of 20 s is too short to create its database on a small machine.
STARTUP_SECONDS = 300
RECORDS_SECONDS = 30


@contextmanager
def connected() -> Iterator[None]:
    """Flows in the block have a server, which gets all their records before it ends."""
    with nullcontext() if check_configured_server() else _embedded_server():
        try:
            yield
        except Abort:
            raise OutsideFault("The run was cancelled in Prefect. Start it again to resume.") from None
        finally:
            EventsWorker.drain_all(timeout=RECORDS_SECONDS)
            APILogWorker.drain_all(timeout=RECORDS_SECONDS)
            _await_task_records()


def check_configured_server() -> str | None:
    """The configured server's address, if there is one. Raises `OutsideFault` if it does not answer."""
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            problem = client.api_healthcheck()
            if problem is None:
                try:
                    client.read_flows(limit=1)  # The health check needs no password.
                except Exception as refusal:
                    problem = refusal
        if problem:
            raise OutsideFault(
                f"The Prefect server at {url} does not answer ({first_line(problem)}). Start it, check "
                "PREFECT_API_AUTH_STRING, or unset PREFECT_API_URL to use the embedded one."
            )
    return url


@contextmanager
def _embedded_server() -> Iterator[None]:
    from prefect.server.api.server import SubprocessASGIServer

    # The embedded server opens the user's own database, blocks included. It has no UI and only we talk to
    # it, so a password that nobody else learns keeps out web pages and other accounts alike.
    password = f"onnxship:{secrets.token_urlsafe()}"
    closed: dict[Any, str] = {
        settings.PREFECT_SERVER_API_AUTH_STRING: password,
        settings.PREFECT_API_AUTH_STRING: password,
        settings.PREFECT_SERVER_CORS_ALLOWED_ORIGINS: "",
    }
    progress.send(progress.Update("Prefect", "starting the embedded server"))
    with settings.temporary_settings(closed), ExitStack() as running:
        server = SubprocessASGIServer()
        running.callback(server.stop)
        # Two servers that create the same database at once both fail.
        with FileLock(get_current_settings().home / "onnxship-start.lock"), take_turn(alone=False):
            try:
                server.start(timeout=STARTUP_SECONDS)
            except RuntimeError as error:
                raise OutsideFault(
                    f"Prefect's embedded server did not start ({first_line(error)}). "
                    "Set PREFECT_HOME to an empty folder, or PREFECT_API_URL to a running server."
                ) from None
        yield


def _await_task_records() -> None:
    """The server records task runs in the background, and the embedded one would stop before it is done."""
    if get_current_settings().api.url or not (awaited := set(latest_task_runs)):
        return
    chosen = TaskRunFilter.model_validate({"id": {"any_": awaited}})
    deadline = time.monotonic() + RECORDS_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(task_run_filter=chosen)
            if sum(bool(run.state and run.state.is_final()) for run in runs) == len(awaited):
                return
            time.sleep(0.2)
