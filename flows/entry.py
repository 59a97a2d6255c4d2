"""The per-model flow for an entry of the catalog.

It is given only the entry's name, and reads the catalog itself. So no run's parameters can name code.
"""

from typing import Any

from prefect import State, flow, get_client, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from onnxship.catalog.entries import read_catalog
from onnxship.catalog.outcome import Outcome
from onnxship.core.errors import OnnxshipError
from onnxship.core.home import catalog_path
from onnxship.core.prune import bounded_store
from onnxship.flows.model import FLOW_NAME, release_model
from onnxship.release.default_folder import named_folder, refuse_if_taken
from onnxship.settings.form import read_allow

OUTCOME_LABEL = "onnxship.outcome"


@flow(name=FLOW_NAME, flow_run_name="{model}", persist_result=False)
def ship_entry(model: str, force: bool = False, allow: str = "") -> State[Any]:
    """Release one model of the catalog, if it changed.

    Args:
        model: Its name in the catalog. Example: sentiment
        force: Rebuild and publish it, changed or not.
        allow: What should not stop its release, beside what the catalog allows. Example: labels
    """
    try:
        settings = read_catalog(catalog_path()).entry(model)
        if settings.folder == (catalog_path().parent / "releases" / model).resolve():
            refuse_if_taken(settings.folder, settings.source)
        once = {"force": force or settings.force, "allow": (*settings.allow, *read_allow(allow))}
        with named_folder(settings.folder, settings.source), bounded_store():
            release = release_model.fn(settings.model_copy(update=once))
    except OnnxshipError as error:
        get_run_logger().error("%s", error)  # The state's own line has it with its line breaks escaped.
        return Failed(message=str(error), data=error)
    outcome = Outcome.of(model, release)
    # Workers share no storage for results, but every one of them can read a run's labels.
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, {OUTCOME_LABEL: outcome.model_dump_json()})
    return Completed(message=outcome.message)


def outcome_of(model: str, state: State[Any]) -> Outcome:
    """The outcome of the `ship_entry` run that ended in `state`, on this worker or another."""
    if state.is_completed() and (run := state.state_details.flow_run_id):
        with get_client(sync_client=True) as client:
            if label := client.read_flow_run(run).labels.get(OUTCOME_LABEL):
                return Outcome.model_validate_json(str(label))
    return Outcome(model=model, status="failed", detail=state.message or "Its run was stopped.")
