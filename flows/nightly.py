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
from onnxship.flows.pool import is_on_a_pool, share_out
from onnxship.publish.last_words import ask_what_is_live
from onnxship.settings.values import split_names
from onnxship.tasks.artifacts import show_night
from onnxship.tasks.cancellation import stop_if_cancelled
from onnxship.tasks.isolation import hub_credentials, running_steps

FAILURE_EVENT = "onnxship.nightly.failed"


@flow(name="nightly", persist_result=False)
def nightly(models: str = "", force: bool = False) -> State[Any]:
    """Release every model of the catalog that changed. One that fails does not stop the others.

    Args:
        models: Names from the catalog, with commas between. If it is empty, all are run.
            Example: sentiment,tagger
        force: Rebuild and publish them, changed or not.
    """
    mark_alive()
    _drop_backlog()
    try:
        catalog = read_catalog(catalog_path())
        names = catalog.choose(split_names(models))
    except BadInput as error:
        return _red(str(error), [])

    with running_steps():
        states = share_out(names, force) if is_on_a_pool() else {name: _ship(name, force) for name in names}
    outcomes = [_outcome(name, states[name], catalog.entry(name).push) for name in names]
    show_night(outcomes)
    if any(outcome.status == "failed" for outcome in outcomes):
        return _red(summarize(outcomes), outcomes)
    return Completed(message=summarize(outcomes), data=outcomes)


def _ship(model: str, force: bool) -> State[Any]:
    try:
        with progress.relabelled(lambda update: replace(update, step=f"{model}: {update.step}")):
            return ship_entry(model, force, return_state=True)
    except Abort:
        stop_if_cancelled(at_once=True)
        return Cancelled(message="Its run was cancelled.")


def _outcome(model: str, state: State[Any], repo: str | None) -> Outcome:
    """A run that crashed or was cancelled could not say itself whether it had published."""
    outcome = outcome_of(model, state)
    if repo and not (state.is_completed() or state.is_failed()):
        outcome.detail += f" {ask_what_is_live(repo, hub_credentials)}"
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
