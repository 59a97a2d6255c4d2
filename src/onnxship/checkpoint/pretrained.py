"""A whole transformers model, with the task that it was saved for."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import SavedModel, config_facts
from onnxship.checkpoint.weights import check_whole, stored_tensors
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.store import Entry, cached
from onnxship.export.blueprint import Blueprint
from onnxship.export.companions import check_companions, copy_companions
from onnxship.export.record import Export, Usage
from onnxship.gate.budget import check_budget
from onnxship.gate.cases import Tensors
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import TaskType
from onnxship.pipelines.base.preprocess import with_preprocessing
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import Selection, select_samples
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.export.network import Network


class Audit(Entry):
    """Marks weights as checked."""


def pin(settings: Settings) -> Checkpoint:
    saved = SavedModel.open(settings)
    task = _task(saved.folder, settings)
    task.check_files(saved.companions)
    check_budget(settings.budget, task.measure.limits)
    progress.report("reading the samples")
    selection = select_samples(task, settings)

    progress.report("reading the weights" if settings.is_local else "fetching the weights")
    saved.origin.fetch(saved.weights)
    check_whole(saved.folder, saved.weights)
    checkpoint = saved.checkpoint(task.name, selection.evidence, selection.notes)
    inputs = [checkpoint.source.fingerprint, task.name]
    cached(Audit, inputs, lambda _: _audit(task, saved.weights, selection), quiet=True)
    return checkpoint


def blueprint(checkpoint: Checkpoint, settings: Settings, folder: Path) -> Blueprint:
    task, companions = _task(checkpoint.folder, settings), Export.companions_in(folder)
    selection = select_samples(task, settings)
    if selection.evidence != checkpoint.evidence:
        raise BadInput("The data changed during the run. Run again once it is written.")
    networks = _networks(task, selection, folder)
    copy_companions(checkpoint.folder, checkpoint.companions, companions)
    task.save_processor(companions)
    usage = None
    if not settings.preprocess:
        check_companions(task, companions, selection.held_out[:8])
        usage = Usage(
            processor=task.auto_processor,
            make_inputs=task.usage_input,
            show_answer=task.usage_output,
            generates=isinstance(task, Generative),
            prompt=list(task.example_prompt) if isinstance(task, Generative) else [],
        )
    return Blueprint(
        networks=networks,
        usage=usage,
        facts=_facts(task),
        max_length=task.max_length,
        notes=lambda: _label_notes(task),
        untested=lambda: task.untested,
    )


def loader(
    checkpoint: Checkpoint, settings: Settings, graph: str
) -> Callable[[], Callable[[Tensors], object]]:
    from onnxship.export.generation.loaded import GeneratingModel
    from onnxship.export.loading import load_model, model_class
    from onnxship.export.network import answer

    task = _task(checkpoint.folder, settings)
    model_class(task)
    _ = task.lengths  # This loads the tokenizer, which is no part of the model's load time.

    def load() -> Callable[[Tensors], object]:
        if isinstance(task, Generative):
            return GeneratingModel(task).timed(graph)
        module = task.adapt(load_model(task)[0]).eval()
        return lambda inputs: answer(module, inputs, task.outputs)

    return load


def _networks(task: TaskType[Any], selection: Selection, folder: Path) -> list[Network]:
    if isinstance(task, Generative):
        from onnxship.export.generation.networks import generating_networks

        return generating_networks(task, selection, partial(Export.cases_in, folder))
    from onnxship.export.pretrained.network import pretrained_network

    return [pretrained_network(task, selection)]


def _task(folder: Path, settings: Settings) -> TaskType[Any]:
    task = open_task(folder, settings)
    return with_preprocessing(task) if settings.preprocess else task


def _facts(task: TaskType[Any]) -> dict[str, str]:
    facts = config_facts(task.folder)
    if "classification" in task.name:
        facts["labels"] = json.dumps(task.labels, ensure_ascii=False)
    if task.modality == "audio" and not task.settings.preprocess:
        facts["sample_rate"] = str(task.processor.sampling_rate)
    return facts


def _audit(task: TaskType[Any], weights: list[str], selection: Selection) -> Audit:
    """Only torch can tell whether a weight matters, and the export asks it anyway.

    Importing it takes seconds, so it is asked this early only if the files give a reason.
    """
    tensors = stored_tensors(task.folder, weights)
    has_head = not task.head or any(word in tensor.name for tensor in tensors for word in task.head)
    if not (tensors and has_head and all(tensor.is_finite() for tensor in tensors)):
        progress.report("checking which weights reach the outputs")
        _networks(task, selection, Path())
    return Audit()


def _label_notes(task: TaskType[Any]) -> list[str]:
    """The labels themselves are the user's data, and notes are published."""
    unknown = task.unknown_labels.total()
    return (
        [f"{unknown} labels in the data are not among the model's, and were not scored."] if unknown else []
    )
