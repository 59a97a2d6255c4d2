"""Today's held-out rows, as the new release and as the live one turn them into tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxship.core.errors import OutsideFault
from onnxship.core.manifest import Manifest
from onnxship.core.tensors import Model, Tensors
from onnxship.export.record import Export
from onnxship.gate.cases import read_case
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import Selection, select_samples, without_repeats
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.export.network import Batch


class Answer(NamedTuple):
    outputs: Tensors
    """Without padding."""
    truth: Any


@dataclass(frozen=True)
class Rows:
    measure: Measure
    answered_by: Callable[[Model], Iterator[Answer]]


def recorded_answers(exported: Export, graph: str) -> Iterator[Answer]:
    """PyTorch's, for the new checkpoint."""
    for case in map(read_case, exported.cases(graph).paths("held-out")):
        yield Answer(case.expected, case.header.truth)


def recorded_rows(exported: Export, graph: str, measure: Measure) -> Rows:
    """With the tensors that the export recorded."""

    def answered_by(model: Model) -> Iterator[Answer]:
        for case in map(read_case, exported.cases(graph).paths("held-out")):
            yield Answer(case.without_padding(model(case.inputs | case.origin)), case.header.truth)

    return Rows(measure, answered_by)


def can_encode_again(exported: Export) -> bool:
    """Not so where the user's code makes the tensors, nor where they hold tokens that PyTorch generated."""
    return exported.usage is not None and exported.pipeline.single_call


def encoded_rows(
    exported: Export, graph: str, live: Path, record: Manifest | None, settings: Settings
) -> Rows:
    """Through the tokenizer or processor in the folder `live`, at the live release's length and shapes."""
    from onnxship.export.pretrained.batches import Batches

    today = open_task(exported.user_files, TaskSettings.of(settings))
    selection = select_samples(today)
    if selection.evidence.fingerprint != exported.evidence.fingerprint:
        raise OutsideFault("The data changed during the run. Run again once it is written.")
    if today.graphs[graph] is not today:
        selection = select_samples(today.graphs[graph])
    selection = without_repeats(selection, today.graphs[graph].encode_row)
    recorded = record.settings if record else {}
    then = Settings.parse(
        {"source": live} | {it: recorded[it] for it in recorded.keys() & {"target", "max_length"}}
    )
    as_it_was = {"max_length": then.max_length, "batch_shape": None, "fixed_shapes": then.fixed_shapes}
    files = today.files.model_copy(update={"folder": live})
    task = today.reopened(files, today.settings.model_copy(update=as_it_was)).graphs[graph]
    task.head.labels = today.graphs[graph].head.labels  # The rows' labels were read as today's classes.
    batches = Batches(task, Selection([], selection.held_out, selection.evidence))

    def answered_by(model: Model) -> Iterator[Answer]:
        rows = next(rows for group, rows in groupby(batches, lambda it: it.group) if group == "held-out")
        return (_answer(model, batch) for batch in rows)

    return Rows(task.measure, answered_by)


def _answer(model: Model, batch: Batch) -> Answer:
    outputs = model(batch.inputs)
    real = {
        name: output[mask] for name, output in outputs.items() if (mask := batch.real(output)) is not None
    }
    return Answer(outputs | real, batch.truth)


def with_classes(model: Model, own: list[str], wanted: list[str]) -> Model:
    """The model with its scores in the order of the `wanted` labels.

    A label that it lacks is taken for a new name of the class in that place, unless that class is wanted too.
    """
    if own == wanted or not (own and wanted):
        return model
    absent = len(own)
    renamed = {place for place, label in enumerate(own) if label not in wanted}
    columns = [
        own.index(label) if label in own else place if place in renamed else absent
        for place, label in enumerate(wanted)
    ]

    def answer(inputs: Tensors) -> Tensors:
        outputs = model(inputs)
        if (logits := outputs.get("logits")) is None or logits.shape[-1] != len(own):
            return outputs
        never = np.full((*logits.shape[:-1], 1), np.finfo(logits.dtype).min)
        return outputs | {"logits": np.concatenate([logits, never], axis=-1)[..., columns]}

    return answer
