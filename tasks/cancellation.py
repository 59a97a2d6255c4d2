"""Make Cancel stop the work in every run.

Prefect only stops a process that a worker started for that very run. That leaves out runs from the command
line or from `ship()`, and the models of a night.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.client.schemas.objects import StateType
from prefect.exceptions import Abort, TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled

SECONDS_BETWEEN_LOOKS = 3
_watched: ContextVar[tuple[UUID, ...]] = ContextVar("watched_runs", default=())
_looked_at = 0.0
P = ParamSpec("P")
T = TypeVar("T")


class RunCancelled(Abort):
    def __init__(self) -> None:
        super().__init__("The run was cancelled.")
        self.state: State[Any] = Cancelled(message="The work was stopped.")
        """Prefect's engine reports this one as the run's last."""


@contextmanager
def cancellable() -> Iterator[None]:
    """Inside the block, `stop_if_cancelled` heeds this flow run too."""
    token = _watched.set((*_watched.get(), UUID(flow_run.id)))
    try:
        yield
    finally:
        _watched.reset(token)


def stop_if_cancelled(*, at_once: bool = False) -> None:
    """End the cancelled run, and those inside it, with Prefect's `Abort`, which leaves their state alone."""
    global _looked_at
    if not _watched.get() or not (at_once or time.monotonic() - _looked_at > SECONDS_BETWEEN_LOOKS):
        return
    _looked_at, stopping = time.monotonic(), False
    with get_client(sync_client=True) as client:
        for watched in _watched.get():
            try:
                state = client.read_flow_run(watched).state_type
            except httpx.HTTPError:  # A server that is restarting is no reason to lose an hour's work.
                continue
            stopping = stopping or state in (StateType.CANCELLING, StateType.CANCELLED)
            if stopping and state != StateType.CANCELLED:
                client.set_flow_run_state(watched, RunCancelled().state, force=True)
    if stopping:
        raise RunCancelled


def ending_as_cancelled(step: Callable[P, T]) -> Callable[P, T]:
    """For a task's function. Prefect leaves an aborted task Running, and calls a terminated one Crashed."""

    @wraps(step)
    def run(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            try:
                return step(*args, **kwargs)
            except TerminationSignal:
                stop_if_cancelled(at_once=True)
                raise
        except RunCancelled as cancelled:
            return cancelled.state

    return run
