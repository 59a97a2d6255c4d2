"""Renewing the status page after a night or a rollback, and linking to it from the run."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from onnxship.catalog.outcome import Outcome
from onnxship.core.errors import OnnxshipError, explained
from onnxship.core.home import REPORTS_VARIABLE, catalog_path, new_log, reports_folder
from onnxship.core.markdown import as_code, as_text
from onnxship.status.board import Board
from onnxship.status.record import Night, Status
from onnxship.status.survey import survey
from onnxship.tasks.cancellation import stop_if_cancelled
from onnxship.tasks.isolation import next_child

DOING = "renewing the status page"
MOST_SECONDS = 1800


def renew_status(outcomes: Sequence[Outcome] = ()) -> None:
    """A fault here is only logged: the releases are what the run is for."""
    catalog, served = catalog_path(), os.environ.get(REPORTS_VARIABLE)
    run = {"ended": datetime.now(UTC), "run": f"/runs/flow-run/{flow_run.id}" if served else None}
    try:
        with explained(DOING):
            Board(catalog).add_nights({it.model: Night(**it.model_dump(), **run) for it in outcomes})
            with next_child(new_log("status")) as child:
                child.while_waiting = stop_if_cancelled
                status = child.call(DOING, survey, catalog, timeout=MOST_SECONDS)
            description = f"As of this run: {status.headline}"
            create_markdown_artifact(_overview(status, served), key="what-is-live", description=description)
    except OnnxshipError as error:
        get_run_logger().warning("The status page was not renewed. %s", error)


def _overview(status: Status, served: str | None) -> str:
    place = f"The status page is {as_code(str(status.page))}, on the machine that did the run."
    if served:
        place = f"[Open the status page]({served}/{status.page.relative_to(reports_folder()).as_posix()})"
    needs = (f"- **{as_text(it.model)}**: {as_text(need)}" for it in status.models for need in it.needs)
    return "\n\n".join([place, f"As of this run: {status.headline}", "\n".join(needs)])
