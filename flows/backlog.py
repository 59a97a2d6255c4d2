"""After an outage, the missed nights are one night's work."""

from datetime import UTC, datetime

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.states import Cancelled


def drop_backlog() -> None:
    """Cancel the overdue runs that would do what this one is about to do.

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
