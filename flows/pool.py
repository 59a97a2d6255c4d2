"""Share a night's models among the workers of a pool."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import State, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import FlowRunContext
from prefect.deployments import run_deployment
from prefect.exceptions import Abort, ObjectNotFound
from prefect.flow_engine import run_flow
from prefect.states import Crashed, Pending

from onnxship.flows.entry import ship_entry
from onnxship.flows.lost_runs import watch_for_lost_runs
from onnxship.tasks.cancellation import stop_if_cancelled

ENTRY_DEPLOYMENT = "ship-model/catalog-entry"
TRIES = 2
SECONDS_BETWEEN_LOOKS = 2
# Before its first heartbeat, nothing else would notice that a run's worker is gone.
LONGEST_START = timedelta(minutes=10)


def is_on_a_pool() -> bool:
    """Whether a pool's worker has this run, and other workers can be given its models."""
    context = FlowRunContext.get()
    if not (context and context.flow_run and context.flow_run.work_pool_name):
        return False
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.read_deployment_by_name(ENTRY_DEPLOYMENT)
        return True
    get_run_logger().warning("There is no deployment %s, so this worker ships every model.", ENTRY_DEPLOYMENT)
    return False


def share_out(models: list[str], force: bool, allow: str) -> dict[str, State[Any]]:
    """Each model's last state. One whose worker was lost is given out once more.

    This run takes up a worker's slot, so it takes models from the queue as a worker does. Otherwise a
    pool with one slot would wait for itself.
    """
    watch_for_lost_runs()
    runs = {model: _submit(model, force, allow) for model in models}
    tries = dict.fromkeys(models, 1)
    ended: dict[str, State[Any]] = {}
    while runs:
        stop_if_cancelled(at_once=True)
        worked = False
        for model, run in list(runs.items()):
            worked = _take_if_waiting(run) or worked
            state = _state_of(run)
            if state.is_crashed() and tries[model] < TRIES:
                get_run_logger().warning("Trying %s again. %s", model, state.message)
                runs[model], tries[model] = _submit(model, force, allow), tries[model] + 1
            elif state.is_final() or state.is_cancelling():
                ended[model] = state
                del runs[model]
        if runs and not worked:
            time.sleep(SECONDS_BETWEEN_LOOKS)
    return ended


def _submit(model: str, force: bool, allow: str) -> UUID:
    parameters = {"model": model, "force": force, "allow": allow}
    run: Any = run_deployment(ENTRY_DEPLOYMENT, parameters=parameters, flow_run_name=model, timeout=0)
    return run.id


def _take_if_waiting(run_id: UUID) -> bool:
    """The server lets only one taker move a run to Pending, and answers the others with `Abort`."""
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(run_id)
        if not _is_due(run) or client.set_flow_run_state(run_id, Pending()).status.value != "ACCEPT":
            return False
        run = client.read_flow_run(run_id)
    try:
        run_flow(ship_entry, flow_run=run, return_type="state")
    except Abort:
        stop_if_cancelled(at_once=True)
    return True


def _is_due(run: FlowRun) -> bool:
    due = run.next_scheduled_start_time
    return run.state_type == StateType.SCHEDULED and (due is None or due <= datetime.now(UTC))


def _state_of(run_id: UUID) -> State[Any]:
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(run_id).state
        assert state
        if state.is_pending() and datetime.now(UTC) - state.timestamp > LONGEST_START:
            state = Crashed(message="A worker took this run and never started it.")
            client.set_flow_run_state(run_id, state)
    return state
