"""A whole transformers model, with the task that it was saved for."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import transformers

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.rows import rows_of
from onnxship.core.errors import BadInput
from onnxship.core.model_files import saved_class
from onnxship.core.tensors import Models
from onnxship.export.companions import check_companions, copy_companions
from onnxship.export.generation import networks as in_a_loop
from onnxship.export.loading import model_class
from onnxship.export.network import Exportable
from onnxship.export.pretrained import network as in_one_call
from onnxship.export.private_values import clean_files
from onnxship.export.record import Export, ExportSettings, Usage
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import Selection

FACTS = {"vocab_size": ("vocab_size",), "hidden_size": ("hidden_size", "dim", "n_embd", "d_model")}
"""What a file's metadata takes from the config, and the keys under which configs have it."""


class Graphs(Protocol):
    """A module that cuts a task's model into graphs."""

    def load(self, task: HubTask, selection: Selection, folder: Path) -> Exportable:
        """Raises `BadInput` if an answer would rest on weights that are missing or NaN."""

    def pytorch_models(self, task: HubTask) -> Models: ...


def graphs_of(task: HubTask) -> Graphs:
    """The one place that asks whether a model generates. After it, the pipeline knows what to do."""
    if isinstance(task.head, Generative):
        return in_a_loop
    return in_one_call


def load(checkpoint: Checkpoint, settings: ExportSettings, folder: Path) -> Exportable:
    task = open_task(checkpoint.files, settings)
    selection = read_samples(task, checkpoint)
    return completed(graphs_of(task).load(task, selection, folder), task, checkpoint, selection, folder)


def read_samples(task: HubTask, checkpoint: Checkpoint) -> Selection:
    selection, pinned = rows_of(task), checkpoint.evidence
    if pinned is None or selection.evidence.model_copy(update={"reference": pinned.reference}) != pinned:
        raise BadInput("The data changed during the run. Run again once it is written.")
    return selection


def completed(
    model: Exportable, task: HubTask, checkpoint: Checkpoint, selection: Selection, folder: Path
) -> Exportable:
    """Write the task's files into the export's `folder`, and see that they alone can take raw input."""
    companions = Export.companions_in(folder)
    copy_companions(checkpoint, companions, trust_remote_code=task.settings.trust_remote_code)
    task.save_files(companions)
    clean_files(companions)
    usage = None
    if not checkpoint.files.preprocess:
        check_companions(task, companions, selection.held_out[:8])
        usage = (model.usage or Usage()) | task.head.example
    return replace(
        model,
        usage=usage,
        facts=_facts(task),
        max_length=task.reader.max_length,
        tested_length=task.reader.tested_length,
        notes=lambda: [*_class_notes(task), *_label_notes(selection)],
        untested=lambda: task.untested,
    )


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    task = open_task(checkpoint.files, settings)
    # The model's code and the tokenizer are loaded now, since they are no part of its load time.
    model_class(task)
    _ = task.reader.lengths
    return graphs_of(task).pytorch_models(task)


def _facts(task: HubTask) -> dict[str, str]:
    config = task.head.config | (task.head.config.get("text_config") or {})
    found = {fact: [config[key] for key in keys if key in config] for fact, keys in FACTS.items()}
    facts = {fact: str(values[0]) for fact, values in found.items() if values}
    if "classification" in task.name and task.head.labels:
        facts["labels"] = json.dumps(task.head.labels, ensure_ascii=False)
    if task.reader.modality == "audio" and not task.files.preprocess:
        facts["sample_rate"] = str(task.reader.processor.sampling_rate)
    return facts


def _class_notes(task: HubTask) -> list[str]:
    saved = saved_class(task.head.config)
    if not saved or "auto_map" in task.head.config or hasattr(transformers, saved):
        return []
    return [
        f"The checkpoint was saved from {saved}, whose code it does not hold, and ran as transformers' own "
        f"class for {task.name}. If its forward() answers otherwise, ship it with --factory."
    ]


def _label_notes(selection: Selection) -> list[str]:
    """The labels themselves are the user's data, and notes are published."""
    if unknown := selection.unknown_labels:
        return [f"{unknown} labels in the data are not among the model's, and were not scored."]
    return []
