"""The nightly flow: one per-model flow for each entry of the catalog."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from prefect import State, flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from onnxship.catalog.entries import read_catalog
from onnxship.catalog.outcome import NightFailed, Outcome, summarize
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.home import catalog_path
from onnxship.flows.entry import outcome_of, ship_entry
from onnxship.flows.lost_runs import mark_alive
from onnxship.flows.model import what_stands
from onnxship.flows.pool import is_on_a_pool, share_out
from onnxship.settings import Settings
from onnxship.settings.form import read_allow
from onnxship.settings.values import split_names
from onnxship.tasks.artifacts import show_night
from onnxship.tasks.cancellation import stop_if_cancelled
from onnxship.tasks.isolation import running_steps
from onnxship.tasks.status import renew_status

FAILURE_EVENT = "onnxship.nightly.failed"


@flow(name="nightly", persist_result=False)
def nightly(models: str = "", force: bool = False, allow: str = "") -> State[Any]:
    """Release every model of the catalog that changed. One that fails does not stop the others.

    Args:
        models: Names from the catalog, with commas between. If it is empty, all are run.
            Example: sentiment,tagger
        force: Rebuild and publish them, changed or not.
        allow: What should not stop the release of the named models, for this run only. A model that was
            stopped gives the name in its message. Example: labels,outputs
    """
    mark_alive()
    _drop_backlog()
    try:
        catalog = read_catalog(catalog_path())
        names = catalog.choose(split_names(models), allowing=read_allow(allow))
    except BadInput as error:
        return _red(str(error), [])

    with running_steps():
        states = (share_out if is_on_a_pool() else _ship_in_turn)(names, force, allow)
        outcomes = [_outcome(name, states[name], catalog.entry(name)) for name in names]
        show_night(outcomes)
        renew_status(outcomes)
    if any(outcome.status == "failed" for outcome in outcomes):
        return _red(summarize(outcomes), outcomes)
    return Completed(message=summarize(outcomes), data=outcomes)


def _ship_in_turn(models: list[str], force: bool, allow: str) -> dict[str, State[Any]]:
    return {model: _ship(model, force, allow) for model in models}


def _ship(model: str, force: bool, allow: str) -> State[Any]:
    try:
        with progress.relabelled(lambda update: replace(update, step=f"{model}: {update.step}")):
            return ship_entry(model, force, allow, return_state=True)
    except Abort:
        stop_if_cancelled(at_once=True)
        return Cancelled(message="Its run was cancelled.")


def _outcome(model: str, state: State[Any], settings: Settings) -> Outcome:
    """A run that crashed or was cancelled could not say itself which release it left in place."""
    outcome = outcome_of(model, state)
    if not (state.is_completed() or state.is_failed()):
        outcome.detail = f"{outcome.detail} {what_stands(settings)}".strip()
    return outcome


def _red(message: str, outcomes: list[Outcome]) -> State[Any]:
    failed = {outcome.model: outcome.detail for outcome in outcomes if outcome.status == "failed"}
    resource = {
        "prefect.resource.id": f"prefect.flow-run.{flow_run.id}",
        "prefect.resource.name": flow_run.name,
    }
    emit_event(FAILURE_EVENT, resource, payload={"summary": message, "failed": failed})
    return Failed(message=message, data=NightFailed(message, outcomes))


def _drop_backlog() -> None:
    """After an outage, the missed nights are one night's work. So cancel the overdue runs like this one.

    A concurrency limit cannot: a worker with one slot asks for them one after the other.
    """
    context = FlowRunContext.get()
    if not (context and (run := context.flow_run) and run.deployment_id):
        return
    overdue = {
        "deployment_id": {"any_": [run.deployment_id]},
        "state": {"type": {"any_": ["SCHEDULED"]}},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    with get_client(sync_client=True) as client:
        for other in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(overdue)):
            if other.parameters == run.parameters:
                client.set_flow_run_state(other.id, Cancelled(message=f"The run {run.name} does its work."))
