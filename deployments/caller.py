"""The user's own Prefect flow, when `ship()` is called inside one. This never imports Prefect first."""

import sys
from dataclasses import dataclass, field
from uuid import UUID


@dataclass(frozen=True)
class Caller:
    flow_run: UUID | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """What leads another process to the same server, which may be a temporary one."""


def current_caller() -> Caller:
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
