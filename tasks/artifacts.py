"""What a run shows in the Prefect UI. Keys start with the model's name, so each has a history.

The UI lists a run's artifacts by their random ids. So that the verdict comes first, the progress bar is
deleted when the run ends.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import httpx
from prefect import artifacts, get_client
from prefect.exceptions import Abort, ObjectNotFound, TerminationSignal
from prefect.runtime import flow_run

from onnxship.catalog.outcome import Outcome, summarize
from onnxship.core import progress
from onnxship.core.errors import GateRefused, OnnxshipError
from onnxship.core.hashing import hash_value
from onnxship.core.home import REPORTS_VARIABLE
from onnxship.core.manifest import Verdict
from onnxship.core.markdown import as_text
from onnxship.release.pages import WayIn, no_release_page, verdict_page
from onnxship.release.result import Release
from onnxship.release.summary import in_a_line

SHARES = {
    "load-checkpoint": 0.03,
    "export": 0.3,
    "plan-again": 0.0,
    "graph-optimize": 0.04,
    "quantize": 0.35,
    "verify": 0.15,
    "benchmark": 0.12,
    "raw-input": 0.0,
    "publish": 0.01,
}
"""Each step's usual share of a first run."""
USUAL_SECONDS = 100
SECONDS_BETWEEN_UPDATES = 5


def key(kind: str) -> str:
    """Keys take only a-z, 0-9 and '-'. A hash keeps names in other scripts apart."""
    model = flow_run.name
    name = re.sub(r"[^a-z0-9]+", "-", model.lower()).strip("-")
    parts = (name, "" if model.isascii() and name else hash_value(model)[:8], kind)
    return "-".join(part for part in parts if part)


@contextmanager
def tracked() -> Iterator[None]:
    """Show a progress bar while the run lasts and, if it ends without a release, a verdict that says why."""
    bar: Any = artifacts.create_progress_artifact(0.0, key=key("progress"), description="starting")
    step, shown_at = next(iter(SHARES)), 0.0

    def show(update: progress.Update) -> None:
        nonlocal step, shown_at
        is_due = update.step != step or time.monotonic() - shown_at > SECONDS_BETWEEN_UPDATES
        if update.step in SHARES and is_due:
            step, shown_at, percent = update.step, time.monotonic(), 100 * (update.fraction or 0)
            with suppress(httpx.HTTPError):  # A server that is restarting is no reason to lose the step.
                doing = ", ".join(filter(None, [f"{step} {update.detail}", update.estimate]))
                artifacts.update_progress_artifact(bar, percent, description=as_text(doing))

    try:
        with progress.observed(show), progress.as_one_run(SHARES, USUAL_SECONDS):
            yield
    except (Abort, TerminationSignal) as signal:
        fate = "cancelled" if isinstance(signal, Abort) else "stopped"
        why = f"The run was {fate} in the step {step}. Start it again, and it goes on from there."
        _show_no_release(f"the run was {fate}", [why], " ".join(getattr(signal, "__notes__", [])))
        raise
    except GateRefused as refusal:
        _show_no_release("it did not pass its checks", refusal.remarks, refusal.live, refusal.verdicts)
        raise
    except Exception as error:
        live = error.live if isinstance(error, OnnxshipError) else " ".join(getattr(error, "__notes__", []))
        lines = str(error).removesuffix(live).splitlines()
        if isinstance(error, OnnxshipError) and error.may_have_published:
            lead = f"The run of {flow_run.name} failed after its upload began."
            _show_verdict("\n\n".join(map(as_text, [lead, *lines, live])), f"The run failed. {live}")
        else:
            _show_no_release(f"the step {step} failed", lines, live)
        raise
    finally:
        # SQLite refuses the deletion while the server records the last task, and the retry would cost 2 s.
        time.sleep(0.2)
        with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
            client.delete_artifact(bar)


def show_release(release: Release) -> None:
    served = os.environ.get(REPORTS_VARIABLE)
    address = f"{served}/{quote(release.report.name)}" if served and release.report else None
    _show_verdict(verdict_page(release, _way_in(), address), in_a_line(release.manifest, release.previous))


def show_night(outcomes: list[Outcome]) -> None:
    """The UI renders each cell as Markdown. It wraps none, so what changed also stands above the table."""
    rows: Any = [{column: as_text(cell) for column, cell in it.row.items()} for it in outcomes]
    lines = [summarize(outcomes), *(it.sentences for it in outcomes if it.status != "unchanged")]
    artifacts.create_table_artifact(rows, key="nightly-summary", description="\n\n".join(map(as_text, lines)))


def _show_no_release(cause: str, why: Sequence[str], live: str, verdicts: Sequence[Verdict] = ()) -> None:
    page = no_release_page(flow_run.name, why, verdicts, live, _way_in())
    _show_verdict(page, f"No new release: {cause}. {live}")


def _way_in() -> WayIn:
    """The three per-model flows share their steps, and differ in their parameters."""
    given = flow_run.parameters
    return "catalog" if "model" in given else "form" if "source" in given else "command"


def _show_verdict(page: str, headline: str) -> None:
    with suppress(httpx.HTTPError):  # A server that is down must not change how the run ends.
        artifacts.create_markdown_artifact(page, key=key("verdict"), description=as_text(headline))
