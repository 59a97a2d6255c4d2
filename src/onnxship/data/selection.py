"""Choosing rows, and keeping those that tune a recipe apart from those that judge it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxship.data.rows import read_rows
from onnxship.errors import BadInput
from onnxship.hashing import hash_value
from onnxship.manifest import Evidence
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.task_types.base import Sample, TaskType

TUNING_SHARE = 4
MOST_TUNING_ROWS = 128
FEWEST_TO_SPLIT = 8


@dataclass(frozen=True)
class Selection:
    tuning: list[Sample[Any]]
    held_out: list[Sample[Any]]
    evidence: Evidence
    notes: tuple[str, ...] = ()
    """What a reader must know about the rows. Notes are published, so they quote no row."""


def tuning_count(rows: int) -> int:
    return min(rows // TUNING_SHARE, MOST_TUNING_ROWS) if rows >= FEWEST_TO_SPLIT else 0


def select_samples(task: TaskType[Any], settings: Settings) -> Selection:
    """The same rows for the same content, in whatever order the file has them."""
    rows = read_rows(settings.data) if settings.data else task.builtin_rows()
    count, drawn = _draw(map(task.read, rows), settings.max_samples, settings.data)
    if not drawn:
        raise BadInput(f"{settings.data} has no rows. Put one JSON object on each line, or leave out --data.")
    by_content = {task.content_hash(sample): sample for sample in reversed(drawn)}
    ordered = sorted(by_content.items())
    samples = [sample for _, sample in ordered]
    split = tuning_count(len(samples))
    evidence = Evidence(
        builtin=settings.data is None,
        fingerprint=hash_value([(content, sample.label) for content, sample in ordered]),
        rows=count,
        tuning=split,
        held_out=len(samples) - split,
    )
    return Selection(samples[:split], samples[split:], evidence)


def _draw(samples: Iterable[Sample[Any]], most: int, data: Path | None) -> tuple[int, list[Sample[Any]]]:
    """Keep the inputs with the lowest hashes: a fair draw without duplicates, in flat memory."""
    kept: dict[str, Sample[Any]] = {}
    count = 0
    for count, sample in enumerate(samples, start=1):  # noqa: B007
        kept.setdefault(_draw_key(sample.input, data), sample)
        if len(kept) > 2 * most:
            kept = dict(sorted(kept.items())[:most])
    return count, [kept[key] for key in sorted(kept)[:most]]


def _draw_key(given: object, data: Path | None) -> str:
    """Files are drawn by name, so that only the chosen ones are read."""
    if isinstance(given, Path) and data and given.is_relative_to(data.parent):
        given = given.relative_to(data.parent)
    return hash_value(given)
