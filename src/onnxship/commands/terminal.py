"""What a person sees: progress on stderr while the run lasts, then one table on stdout."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from onnxship.core import progress
from onnxship.core.manifest import Manifest
from onnxship.gate.advice import advice_lines
from onnxship.gate.wording import describe_evidence, too_few_rows, why_unproven
from onnxship.release import tables
from onnxship.release.result import Release
from onnxship.release.sentences import describe_timing, remarks, runtime_remarks, unproven_recommendations

if TYPE_CHECKING:
    from onnxship.compare.comparison import Comparison

SECONDS_BETWEEN_LINES = 10
WIDTH_OF_A_FILE = 200


@contextmanager
def showing_progress() -> Iterator[None]:
    """A live line on a terminal, and a plain line now and then in a log."""
    console = Console(stderr=True, markup=False, highlight=False)
    with (_live if console.is_terminal else _lines)(console) as listener, progress.listening(listener):
        yield


def print_release(release: Release) -> None:
    console, manifest = _console(), release.manifest
    console.print(f"{manifest.source.name} ({manifest.task})\n", style="bold")
    print_table(tables.summary_table(manifest))
    _print_conditions(manifest)
    lines = [
        *remarks(manifest),
        *advice_lines(manifest.verdicts),
        "",
        *(f"Warning: {warning}" for warning in release.warnings),
        f"{release.status.capitalize()}: {release.folder}",
        *([f"Report, with the rows that changed: {release.report}"] if release.report else []),
    ]
    if published := release.published:
        url, version = published.url, published.version
        lines.append(f"Pull request: {url}" if published.pull_request else f"Published: {url} ({version})")
    console.print("\n".join(lines), soft_wrap=True)
    files = " and ".join(str(release.folder / file) for file in manifest.recommended_files)
    doubt = " (unproven)" if unproven_recommendations(manifest) else ""
    console.print(f"Recommended: {files}{doubt}", style="bold green", soft_wrap=True)


def print_comparison(found: Comparison) -> None:
    print_table(tables.file_table(((it.files, it.pytorch) for it in found.graphs), found.evidence.reference))
    _print_conditions(found)
    lines = list(runtime_remarks(found.verdicts, found.runtimes))
    for verdict in found.verdicts:
        limits = "the float tolerance" if verdict.variant == "fp32" else f"the budget for {verdict.variant}"
        outcome = f"misses {limits}: {verdict.reason}" if verdict.reason else f"is within {limits}"
        if verdict.outcome == "unproven":
            outcome += f", but is unproven, since {why_unproven(verdict.figures)}"
        lines += [f"{verdict.file} {outcome}.", *too_few_rows(verdict, found.evidence)]
    _console().print("\n".join(lines), soft_wrap=True)


def _print_conditions(run: Manifest | Comparison) -> None:
    """In which runtimes, on which rows and on which machine the files were measured."""
    if len(run.runtimes) > 1:
        print_table(tables.runtime_table(run.verdicts, run.runtimes))
    timing = describe_timing(run.graphs[0].timed_shapes, run.machine, run.runtimes)
    _console().print(describe_evidence(run.evidence), timing, sep="\n", soft_wrap=True)


def print_table(rows: tables.Table) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in rows[0]:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*row.values(), style="red" if "failed" in row.values() else None)
    _console().print(table, "")


def _console() -> Console:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = WIDTH_OF_A_FILE
    return console


@contextmanager
def _live(console: Console) -> Iterator[progress.Listener]:
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[estimate]}"),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as display:
        line = display.add_task("starting", total=1, estimate="")
        yield lambda update: display.update(
            line, description=_caption(update), completed=update.fraction or 0, estimate=update.estimate
        )


@contextmanager
def _lines(console: Console) -> Iterator[progress.Listener]:
    shown, shown_at = "", 0.0

    def show(update: progress.Update) -> None:
        nonlocal shown, shown_at
        if _caption(update) != shown or time.monotonic() - shown_at > SECONDS_BETWEEN_LINES:
            shown, shown_at = _caption(update), time.monotonic()
            share = f" {update.fraction:.0%}" if update.fraction else ""
            console.print(shown + share + (f", {update.estimate}" if update.estimate else ""), soft_wrap=True)

    yield show


def _caption(update: progress.Update) -> str:
    return ": ".join(part for part in (update.step, update.detail) if part)
