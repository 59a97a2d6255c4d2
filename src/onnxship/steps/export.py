"""Record PyTorch's answers, and trace the fp32 graphs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxship import progress
from onnxship.checkpoint.record import Checkpoint
from onnxship.data.selection import select_samples
from onnxship.errors import BadInput
from onnxship.machine import thread_count
from onnxship.settings import Settings
from onnxship.steps.load_checkpoint import fingerprint
from onnxship.steps.records import Export, ExportedGraph, Usage
from onnxship.store import cached
from onnxship.task_types import open_task
from onnxship.task_types.base import TaskType


def export(checkpoint: Checkpoint, settings: Settings) -> Export:
    options = settings.pick("name", "opset", "max_length")
    inputs = [checkpoint.source.fingerprint, checkpoint.task, checkpoint.evidence, options]
    return cached(Export, inputs, lambda folder: _export(checkpoint, settings, folder), force=settings.force)


def _export(checkpoint: Checkpoint, settings: Settings, folder: Path) -> Export:
    progress.report("loading the model")
    import torch

    from onnxship.export.companions import check_companions, copy_companions
    from onnxship.export.conversion import convert
    from onnxship.export.pretrained import pretrained_network
    from onnxship.export.reference import record_answers

    threads = thread_count(settings.threads)
    torch.set_num_threads(threads)
    task = open_task(checkpoint.folder, settings)
    selection = select_samples(task, settings)
    network = pretrained_network(task, selection)
    copy_companions(task, checkpoint.companions, Export.companions_in(folder))
    check_companions(task, Export.companions_in(folder), selection.held_out[:8])

    cases, path = Export.cases_in(folder, network.name), Export.graph_in(folder, network.name)
    axes = network.name_axes(record_answers(network, cases))
    graph = ExportedGraph(
        name=network.name,
        exporter=convert(network, axes, cases, path, opset=settings.opset, threads=threads),
        parameters=sum(parameter.numel() for parameter in network.module.parameters()),
        measure=network.measure,
    )
    content = fingerprint(checkpoint.folder, [*checkpoint.companions, *checkpoint.weights])
    if (content, selection.evidence) != (checkpoint.source.fingerprint, checkpoint.evidence):
        raise BadInput(
            "The checkpoint or the data changed during the export. Run again once they are written."
        )
    return Export(
        graphs=[graph],
        evidence=selection.evidence,
        max_length=task.max_length,
        usage=Usage(
            processor=task.auto_processor, make_inputs=task.usage_input, show_answer=task.usage_output
        ),
        notes=[*selection.notes, *network.notes, *_label_notes(task)],
        untested=task.untested,
    )


def _label_notes(task: TaskType[Any]) -> list[str]:
    """The labels themselves are the user's data, and notes are published."""
    unknown = task.unknown_labels.total()
    return (
        [f"{unknown} labels in the data are not among the model's, and were not scored."] if unknown else []
    )
