"""What the command line and `ship()` ask of Prefect. Only the child that runs these imports it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from onnxship.catalog.outcome import NightFailed, Outcome
from onnxship.core.errors import BadInput, OutsideFault
from onnxship.core.home import LOG_VARIABLE
from onnxship.release.result import HandedOff, Release
from onnxship.settings import Settings

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient


@dataclass(frozen=True)
class Caller:
    """The user's own Prefect flow, when `ship()` is called inside one."""

    flow_run: UUID | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """What leads another process to the same server, which may be a temporary one."""


def current_caller() -> Caller:
    """This runs in the user's process, where it is never the first to import Prefect."""
    if "prefect" not in sys.modules:
        return Caller()
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.runtime import flow_run
    from prefect.settings import get_current_settings

    context = FlowRunContext.get() or TaskRunContext.get()
    if context is None or flow_run.id is None:
        return Caller()
    environment = get_current_settings().to_environment_variables(exclude_unset=True)
    return Caller(
        UUID(flow_run.id), environment | {"PREFECT_API_URL": str(context.client.api_url).rstrip("/")}
    )


def prepare_process(log: Path) -> None:
    """This changes the process for good, so it is meant for a child."""
    os.environ[LOG_VARIABLE] = str(log)
    os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "true"
    import_module("onnxship.flows.model")


def has_stored_credentials() -> bool:
    from onnxship.tasks.isolation import stored_credentials

    with suppress(Exception):
        return bool(stored_credentials())
    return False


def run_model(settings: Settings, parent: UUID | None) -> Release:
    from prefect import get_client
    from prefect.flow_engine import run_flow

    from onnxship.deployments.connection import connected
    from onnxship.flows.model import release_model

    with connected(), get_client(sync_client=True) as client:
        parameters: dict[str, Any] = {"settings": settings}
        run = client.create_flow_run(
            release_model,
            parameters=release_model.serialize_parameters(parameters),
            parent_task_run_id=_place_in(parent, client),
        )
        state: Any = run_flow(release_model, run, parameters, return_type="state")
        return state.result()


def run_night(models: list[str], force: bool, allow: str) -> list[Outcome]:
    from onnxship.deployments.connection import connected
    from onnxship.flows.nightly import nightly

    with connected():
        state: Any = nightly(",".join(models), force, allow, return_state=True)
        result = getattr(state.data, "result", None)
        outcomes = result.outcomes if isinstance(result, NightFailed) else result
        if not (outcomes and isinstance(outcomes, list)):
            raise OutsideFault(f"The night ended early. {state.message}")
        return outcomes


def hand_off(deployment: str, parameters: dict[str, Any], parent: UUID | None) -> HandedOff:
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound
    from prefect.utilities.urls import url_for

    from onnxship.deployments.connection import check_configured_server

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


def _place_in(parent: UUID | None, client: SyncPrefectClient) -> UUID | None:
    """Prefect shows a run as a subflow if a task run of the parent stands for it."""
    from prefect import Task
    from prefect.states import Pending

    from onnxship.flows.model import FLOW_NAME

    if parent is None:
        return None
    stand_in = Task(lambda: None, name=FLOW_NAME)
    return client.create_task_run(stand_in, parent, str(uuid4()), state=Pending()).id
