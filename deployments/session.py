"""Running one flow from a process of our own, on the configured server or on Prefect's embedded one."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from filelock import FileLock

from onnxship import progress
from onnxship.catalog.outcome import Outcome
from onnxship.errors import BadInput, OutsideFault, first_line
from onnxship.home import LOG_VARIABLE
from onnxship.machine import take_turn
from onnxship.release.result import HandedOff, Release
from onnxship.settings import Settings

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

# Prefect's own limit of 20 s is too short to create its database on a small machine.
STARTUP_SECONDS = 300
RECORDS_SECONDS = 30


def prepare_process(log: Path) -> None:
    """This changes the process for good, so it is meant for a child."""
    os.environ[LOG_VARIABLE] = str(log)
    os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "true"
    import_module("onnxship.flows.model")


def has_token_block() -> bool:
    from onnxship.tasks.credentials import hub_credentials

    with suppress(Exception):
        return bool(hub_credentials())
    return False


def run_model(settings: Settings, parent: UUID | None) -> Release:
    from prefect import get_client
    from prefect.flow_engine import run_flow

    from onnxship.flows.model import release_model

    with _session(), get_client(sync_client=True) as client:
        parameters: dict[str, Any] = {"settings": settings}
        run = client.create_flow_run(
            release_model,
            parameters=release_model.serialize_parameters(parameters),
            parent_task_run_id=_place_in(parent, client),
        )
        state: Any = run_flow(release_model, run, parameters, return_type="state")
        return state.result()


def run_night(models: list[str], force: bool) -> list[Outcome]:
    from onnxship.flows.nightly import nightly

    with _session():
        state: Any = nightly(",".join(models), force, return_state=True)
        outcomes = getattr(state.data, "result", None)
        if not (outcomes and isinstance(outcomes, list)):
            raise OutsideFault(f"The night ended early. {state.message}")
        return outcomes


def hand_off(deployment: str, parameters: dict[str, Any], parent: UUID | None) -> HandedOff:
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound
    from prefect.utilities.urls import url_for

    if not check_configured_server():
        raise BadInput(
            "A hand-off needs a Prefect server, and none is configured. "
            "Set PREFECT_API_URL to the one that `onnxship serve` or your workers use."
        )
    with get_client(sync_client=True) as client:
        try:
            found = client.read_deployment_by_name(deployment)
        except (ObjectNotFound, ValueError):
            raise BadInput(
                f"The Prefect server has no deployment '{deployment}'. Run `onnxship serve` or "
                "`prefect deploy --all`, and name it as ship-model/on-demand."
            ) from None
        run = client.create_flow_run_from_deployment(
            found.id, parameters=parameters, parent_task_run_id=_place_in(parent, client)
        )
    return HandedOff(flow_run_id=run.id, url=url_for(run))


def check_configured_server() -> str | None:
    """Its address, if there is one. It must answer."""
    from prefect import get_client
    from prefect.settings import get_current_settings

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


def _place_in(parent: UUID | None, client: SyncPrefectClient) -> UUID | None:
    """Prefect shows a run as a subflow if a task run of the parent stands for it."""
    from prefect import Task
    from prefect.states import Pending

    from onnxship.flows.model import FLOW_NAME

    if parent is None:
        return None
    return client.create_task_run(
        Task(lambda: None, name=FLOW_NAME), parent, str(uuid4()), state=Pending()
    ).id


@contextmanager
def _session() -> Iterator[None]:
    from prefect.exceptions import Abort

    with _server():
        try:
            yield
        except Abort:
            raise OutsideFault("The run was cancelled in Prefect. Start it again to resume.") from None
        finally:
            _send_queued_records()
            _await_task_records()


@contextmanager
def _server() -> Iterator[None]:
    from prefect.settings import get_current_settings

    if check_configured_server():
        yield
        return

    from prefect.server.api.server import SubprocessASGIServer

    progress.send(progress.Update("Prefect", "starting the embedded server"))
    server = SubprocessASGIServer()
    try:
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
    finally:
        server.stop()


def _send_queued_records() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=RECORDS_SECONDS)
    APILogWorker.drain_all(timeout=RECORDS_SECONDS)


def _await_task_records() -> None:
    """The server records task runs in the background, and the embedded one would stop before it is done."""
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter
    from prefect.settings import get_current_settings

    from onnxship.tasks.isolation import latest_task_runs

    if get_current_settings().api.url or not (awaited := set(latest_task_runs)):
        return
    deadline = time.monotonic() + RECORDS_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(
                task_run_filter=TaskRunFilter.model_validate({"id": {"any_": awaited}})
            )
            if sum(bool(run.state and run.state.is_final()) for run in runs) == len(awaited):
                return
            time.sleep(0.2)
