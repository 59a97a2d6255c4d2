"""The per-model flow for an entry of the catalog.

It is given only the entry's name, and reads the catalog itself. So no run's parameters can name code.
"""

from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed

from onnxship.catalog.entries import read_catalog
from onnxship.catalog.outcome import Outcome
from onnxship.core.errors import OnnxshipError
from onnxship.core.home import catalog_path
from onnxship.flows.model import FLOW_NAME, release_model


@flow(name=FLOW_NAME, flow_run_name="{model}", persist_result=False)
def ship_entry(model: str, force: bool = False) -> State[Any]:
    """Release one model of the catalog, if it changed.

    Args:
        model: Its name in the catalog.
        force: Rebuild and publish it, changed or not.
    """
    try:
        settings = read_catalog(catalog_path()).entry(model)
        release = release_model.fn(settings.model_copy(update={"force": True}) if force else settings)
    except OnnxshipError as error:
        return Failed(message=str(error))
    # Workers share no storage for results, but every one of them can read a state's message.
    return Completed(message=Outcome.describe(release))
