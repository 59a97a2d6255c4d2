"""The checks of the input that only torch can make, brought forward to before the run.

Importing torch takes seconds, so each is made only if there is a reason, and once for each content.
"""

from collections import ChainMap
from pathlib import Path

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.rows import rows_of
from onnxship.checkpoint.weights import stored_tensors
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.store import Entry, run_step
from onnxship.gate.budget import check_budget
from onnxship.gate.measures.outputs import Outputs
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import open_task
from onnxship.settings import Settings


class Audit(Entry):
    """Marks weights as checked."""


class FactoryMeasures(Entry):
    measures: list[Outputs]


def audit(checkpoint: Checkpoint, settings: Settings) -> None:
    with checkpoint.blaming_changes():
        _audit(checkpoint, settings)


def _audit(checkpoint: Checkpoint, settings: Settings) -> None:
    if checkpoint.kind == "pretrained":
        run_step(
            Audit, _check_weights, checkpoint, TaskSettings.of(settings), force=settings.force, quiet=True
        )
    if checkpoint.kind == "factory":
        try:
            check_budget(settings.budget, Outputs().limits)
        except BadInput:  # The budget may name one of the factory's own metrics.
            own = run_step(FactoryMeasures, _factory_measures, checkpoint, force=settings.force, quiet=True)
            check_budget(settings.budget, dict(ChainMap(*(measure.limits for measure in own.measures))))


def _check_weights(folder: Path, checkpoint: Checkpoint, settings: TaskSettings) -> Audit:
    """A weight that is missing or NaN matters only if it reaches an output. The export checks that too."""
    task = open_task(checkpoint.files, settings)
    tensors = stored_tensors(checkpoint.folder, checkpoint.weights)
    words = task.head.weight_names
    has_head = not words or any(word in tensor.name for tensor in tensors for word in words)
    if not (tensors and has_head and all(tensor.is_finite() for tensor in tensors)):
        progress.report("checking which weights reach the outputs")
        from onnxship.export.whole_model import graphs_of

        graphs_of(task).load(task, rows_of(task), folder)
    return Audit()


def _factory_measures(folder: Path, checkpoint: Checkpoint) -> FactoryMeasures:
    from onnxship.export.factory.building import build_graphs, measure_of

    return FactoryMeasures(measures=[measure_of(graph) for graph in build_graphs(checkpoint.files).values()])
