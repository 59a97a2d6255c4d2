"""Prefect leaves a run Running for ever when its process dies, and the run keeps its deployment's slot.

On the run's own machine, a lock tells at once that it is dead. If the machine is gone too, an automation on
the server notices that the heartbeats stopped.
"""

import fcntl
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any
from uuid import UUID

from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import StateType
from prefect.events.schemas.automations import AutomationCore
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed

from onnxship.core.home import home
from onnxship.core.machine import is_locked

NAME = "onnxship: end runs whose worker was lost"
TAG = "onnxship"
HEARTBEATS_TO_MISS = 3
UNDER_WAY = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


# Open files, whose locks last until this process ends: a run's last state is sent after its flow returns.
_held: list[IO[str]] = []


def mark_alive() -> None:
    """Take this flow run's lock, which the system releases however the process ends."""
    lock = _lock_of(flow_run.id)
    lock.parent.mkdir(parents=True, exist_ok=True)
    aside = lock.with_suffix(".new")  # Under its own name it must never be seen unlocked.
    _held.append(aside.open("w"))
    fcntl.flock(_held[-1], fcntl.LOCK_EX)
    aside.write_text(str(flow_run.run_count))
    aside.rename(lock)
    end_dead_runs()


def end_dead_runs() -> bool:
    """Those that began on this machine, and whose process is gone. False if there was none."""
    released = [lock for lock in (home() / "runs").glob("*.lock") if not is_locked(lock)]
    for lock in released:
        # A run that the server does not know ran on another one.
        with get_client(sync_client=True) as client, suppress(ObjectNotFound, FileNotFoundError):
            run = client.read_flow_run(UUID(lock.stem))
            # A retry has the same id, and may be under way on another machine.
            if lock.read_text() == str(run.run_count) and run.state_type != StateType.PENDING:
                _end(client, run.id)
        lock.unlink(missing_ok=True)
    return bool(released)


def end_runs_of(deployments: Collection[UUID]) -> None:
    """For a server that has only this machine. It also finds runs that died before they took a lock."""
    chosen = FlowRunFilter.model_validate({"deployment_id": {"any_": deployments}, "state": UNDER_WAY})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=chosen):
            if not is_locked(_lock_of(run.id)):
                _end(client, run.id)


def _end(client: SyncPrefectClient, run: UUID) -> None:
    crashed: State[Any] = Crashed(message="Its process was killed.")
    inside = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run]}, "state": UNDER_WAY})
    for subflow in client.read_flow_runs(flow_run_filter=inside):
        if subflow.deployment_id is None and not is_locked(_lock_of(subflow.id)):
            _end(client, subflow.id)
    tasks = TaskRunFilter.model_validate({"flow_run_id": {"any_": [run]}, "state": UNDER_WAY})
    for task in client.read_task_runs(task_run_filter=tasks):
        client.set_task_run_state(task.id, crashed, force=True)
    state = client.read_flow_run(run).state_type
    if state == StateType.CANCELLING:
        client.set_flow_run_state(run, Cancelled(message="The work was stopped."), force=True)
    elif state in (StateType.PENDING, StateType.RUNNING):
        client.set_flow_run_state(run, crashed, force=True)


def _lock_of(run: object) -> Path:
    return home() / "runs" / f"{run}.lock"


def watch_for_lost_runs() -> None:
    """The server does the watching, so it also covers the run that asks for it."""
    heartbeat = get_current_settings().flows.heartbeat_frequency
    with get_client(sync_client=True) as client:
        if heartbeat is None or client.read_automations_by_name(NAME):
            return
        trigger = {
            "type": "event",
            "posture": "Proactive",
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "match_related": {"prefect.resource.id": f"prefect.tag.{TAG}"},
            "after": ["prefect.flow-run.heartbeat"],
            "expect": ["prefect.flow-run.*"],
            "for_each": ["prefect.resource.id"],
            "threshold": 1,
            "within": timedelta(seconds=HEARTBEATS_TO_MISS * heartbeat),
        }
        action = {
            "type": "change-flow-run-state",
            "state": "CRASHED",
            "message": "Its worker was lost: the run's heartbeats stopped.",
        }
        client.create_automation(
            AutomationCore.model_validate({"name": NAME, "trigger": trigger, "actions": [action]})
        )
