"""A night's results are values. These nights run in this process, with the steps replaced."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from prefect import flow
from prefect.events.worker import EventsWorker
from prefect.settings import PREFECT_API_URL, PREFECT_LOGGING_TO_API_ENABLED, temporary_settings

from onnxship import BadInput, OnnxshipError, Release
from onnxship.catalog.outcome import Outcome
from onnxship.core.integrity import parse_manifest
from onnxship.flows import entry
from onnxship.flows.nightly import nightly
from onnxship.release import default_folder
from onnxship.release.summary import against_the_last
from support.nights import write_catalog
from support.prefect_server import wait_for

RELEASES = {
    "new": {"status": "released", "reasons": ["weights", "data"]},
    "same": {"status": "unchanged"},
    "down": {"status": "held", "warnings": ["v1.2 was rolled back."]},
}
MANIFEST = parse_manifest((Path(__file__).parents[1] / "promises/formats/onnxship-1.json").read_bytes())
FIGURES = against_the_last(MANIFEST, None)
ROWS = [
    {"Model": "new", "Result": "rebuilt", **FIGURES, "Detail": "Reason: weights, data."},
    {"Model": "same", "Result": "unchanged", **FIGURES, "Detail": ""},
    {"Model": "down", "Result": "held", **FIGURES, "Detail": "v1.2 was rolled back."},
]


@pytest.fixture(autouse=True)
def catalog(server, tmp_path, monkeypatch):
    """Gives what each model's run was allowed."""
    allowed = {}

    def release(settings):
        if (name := Path(settings.source).name) not in RELEASES:
            raise BadInput("Unchanged. Or so this error says.")
        allowed[name] = settings.allow
        return Release.model_construct(manifest=MANIFEST, **RELEASES[name])

    monkeypatch.setattr(entry, "release_model", SimpleNamespace(fn=release))
    models = {name: tmp_path / name for name in (*RELEASES, "broken")}
    monkeypatch.setenv("ONNXSHIP_CATALOG", str(write_catalog(tmp_path, models, allow="stale")))
    with temporary_settings({PREFECT_API_URL: server.url, PREFECT_LOGGING_TO_API_ENABLED: False}):
        yield allowed
        EventsWorker.drain_all()  # Its thread would keep drawing on `random`, which another test watches.


def run_of(state):
    return {"id": str(state.state_details.flow_run_id)}


def test_a_result_does_not_depend_on_the_wording_of_a_message(server, monkeypatch):
    monkeypatch.setattr(Outcome, "message", "Failed. In other words.")

    run = run_of(nightly(",".join(RELEASES), return_state=True))

    assert {it["state"]["message"] for it in server.subflows(run)} == {"Failed. In other words."}
    assert json.loads(server.artifacts(run)["nightly-summary"]["data"]) == ROWS
    _, new, down = server.artifacts(run)["nightly-summary"]["description"].split("\n\n")
    assert new.startswith("new: rebuilt. Use onnx/model") and f": {FIGURES['Size']}, " in new
    assert down.endswith("v1.2 was rolled back.")
    assert server.state(run)["message"] == "1 held, 1 rebuilt, 1 unchanged."


def test_a_red_night_has_its_states_its_event_and_an_error_of_ours(server):
    state, summary = nightly(return_state=True), "1 failed, 1 held, 1 rebuilt, 1 unchanged. Failed: broken."

    assert (state.name, state.message) == ("Failed", summary)
    with pytest.raises(OnnxshipError, match=f"{summary}\nbroken: Unchanged. Or so this error says.$"):
        state.result()
    assert [(it["state_name"], it["state"]["message"]) for it in server.subflows(run_of(state))] == [
        ("Completed", "Rebuilt. Reason: weights, data."),
        ("Completed", "Unchanged."),
        ("Completed", "Held. v1.2 was rolled back."),
        ("Failed", "Unchanged. Or so this error says."),
    ]
    payload = {"summary": summary, "failed": {"broken": "Unchanged. Or so this error says."}}
    wait_for(lambda: payload in [it["payload"] for it in server.events("onnxship.nightly.failed")])


def test_a_night_allows_a_change_only_for_the_models_that_it_names(catalog):
    refused = nightly(allow="labels", return_state=True)
    assert refused.is_failed() and "would allow labels for all 4 models" in refused.message and not catalog

    nightly("new", allow="--allow labels")
    assert catalog == {"new": ("stale", "labels")}


def test_a_last_release_that_cannot_be_read_fails_with_the_fix(monkeypatch):
    def forbidden(folder):
        raise PermissionError(13, "Permission denied", "onnxship.json")

    monkeypatch.setattr(default_folder, "read_manifest", forbidden)
    state = entry.ship_entry("same", return_state=True)
    assert state.is_failed() and state.message.startswith("No permission to use onnxship.json. Change")


def test_a_run_that_completes_without_an_outcome_is_not_taken_for_a_success():
    state = flow(lambda: None, name="completed-by-hand")(return_state=True)
    assert entry.outcome_of("same", state).status == "failed"
