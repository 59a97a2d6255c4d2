"""What a run shows in the Prefect UI. Keys start with the model's name, so each has a history."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import artifacts
from prefect.runtime import flow_run

from onnxship.benchmark.record import Benchmark
from onnxship.catalog.outcome import Outcome, summarize
from onnxship.core import progress
from onnxship.core.errors import GateRefused
from onnxship.core.hashing import hash_value
from onnxship.core.manifest import Evidence, Verdict
from onnxship.core.markdown import as_code, as_text
from onnxship.gate.wording import describe_evidence
from onnxship.release import tables
from onnxship.release.answer import answer_in_markdown
from onnxship.release.result import Release
from onnxship.release.runtime_table import runtime_table
from onnxship.verify.record import Verified

STEPS = (
    "load-checkpoint",
    "export",
    "plan-again",
    "graph-optimize",
    "quantize",
    "verify",
    "benchmark",
    "hub-upload",
)
SECONDS_BETWEEN_UPDATES = 5


def key(kind: str) -> str:
    """Keys take only a-z, 0-9 and '-'. A hash keeps names in other scripts apart."""
    model = flow_run.name
    name = re.sub(r"[^a-z0-9]+", "-", model.lower()).strip("-")
    parts = (name, "" if model.isascii() and name else hash_value(model)[:8], kind)
    return "-".join(part for part in parts if part)


@contextmanager
def tracked() -> Iterator[None]:
    """Keep a progress bar up to date and, if the run fails, say why where the release would be linked."""
    bar: Any = artifacts.create_progress_artifact(0.0, key=key("progress"), description="starting")
    step, percent, shown_at = "", 0.0, 0.0

    def show(update: progress.Update) -> None:
        nonlocal step, percent, shown_at
        is_due = update.step != step or time.monotonic() - shown_at > SECONDS_BETWEEN_UPDATES
        if update.step in STEPS and is_due:
            step, shown_at = update.step, time.monotonic()
            percent = max(percent, 100 * (STEPS.index(step) + (update.fraction or 0)) / len(STEPS))
            with suppress(httpx.HTTPError):  # A server that is restarting is no reason to lose the step.
                doing = ", ".join(filter(None, [f"{step} {update.detail}", update.estimate]))
                artifacts.update_progress_artifact(bar, percent, description=as_text(doing))

    try:
        with progress.observed(show):
            yield
    except Exception as error:
        artifacts.update_progress_artifact(bar, percent, description=f"failed in {step}")
        if step in STEPS[: STEPS.index("verify") + 1] and not isinstance(error, GateRefused):
            row = {"Gate": "not reached", "Step": step, "Reason": str(error)}
            _show_table([row], key("verdict"))
        reason = "\n\n".join(map(as_text, str(error).splitlines()))
        artifacts.create_markdown_artifact(f"**No release.** {reason}", key=key("release"))
        raise
    artifacts.update_progress_artifact(bar, 100.0, description="done")


def show_verdicts(verdicts: Iterable[Verdict], evidence: Evidence) -> None:
    table = tables.verdict_table(verdicts)
    _show_table(table, key("verdict"), describe_evidence(evidence))


def show_benchmark(timed: Benchmark, verified: Verified) -> None:
    table, methods = [], []
    for name, graph in timed.graphs.items():
        table += tables.timing_table(timed.verdicts(verified, name), graph.timings.pytorch)
        methods.append(tables.describe_timing(graph.timings.shapes, timed.machine, verified.runtimes))
    _show_table(table, key("benchmark"), " ".join(methods))


def show_release(release: Release) -> None:
    published, manifest, outcome = release.published, release.manifest, Outcome.of(flow_run.name, release)
    if len(manifest.runtimes) > 1:
        _show_table(runtime_table(manifest.verdicts, manifest.runtimes), key("runtimes"))
    # The UI drops a link to a local file.
    place = f"[{as_text(published.repo)}]({published.url})" if published else as_code(str(release.folder))
    parts = answer_in_markdown(manifest), f"{as_text(outcome.message)} The release is in {place}."
    artifacts.create_markdown_artifact("\n\n".join(parts), key=key("release"))


def show_standing(release: Release) -> None:
    """A run that builds nothing still shows the verdicts that its release rests on."""
    show_verdicts(release.manifest.verdicts, release.manifest.evidence)


def show_night(outcomes: list[Outcome]) -> None:
    rows = [outcome.row for outcome in outcomes]
    _show_table(rows, "nightly-summary", summarize(outcomes))


def _show_table(table: tables.Table, name: str, description: str = "") -> None:
    """The UI renders each cell as Markdown."""
    rows: Any = [{column: as_text(cell) for column, cell in row.items()} for row in table]
    artifacts.create_table_artifact(rows, key=name, description=as_text(description) or None)
