"""Prefect leaves a run Running for ever when its worker dies. This automation ends it as Crashed."""

from datetime import timedelta

from prefect import get_client
from prefect.events.schemas.automations import AutomationCore
from prefect.settings import get_current_settings

NAME = "onnxship: end runs whose worker was lost"
TAG = "onnxship"
HEARTBEATS_TO_MISS = 3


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
