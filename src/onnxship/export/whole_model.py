"""A whole transformers model, with the task that it was saved for."""

import json
from functools import cache, partial
from pathlib import Path
from typing import Any

import transformers

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.core.model_files import read_json, saved_class
from onnxship.core.tensors import Models
from onnxship.export.companions import check_companions, copy_companions
from onnxship.export.generation.loaded import GeneratingModel
from onnxship.export.generation.networks import generating_networks
from onnxship.export.generation.pictures import SeeingModel
from onnxship.export.loading import load_model, model_class
from onnxship.export.network import Exportable, Network, answer
from onnxship.export.pretrained.network import module_of, pretrained_networks
from onnxship.export.private_values import clean_files
from onnxship.export.record import Export, ExportSettings, Usage
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.sentence_text import SentenceText
from onnxship.pipelines.generation.pipeline import GenerationPipeline
from onnxship.pipelines.generation.rules import Rules
from onnxship.pipelines.pipeline import Pipeline
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import Selection, select_samples

FACTS = {"vocab_size": ("vocab_size",), "hidden_size": ("hidden_size", "dim", "n_embd", "d_model")}
"""What a file's metadata takes from the config, and the keys under which configs have it."""


def load(checkpoint: Checkpoint, settings: ExportSettings, folder: Path) -> Exportable:
    task = open_task(checkpoint.files, settings)
    selection = read_samples(task, checkpoint)
    return exportable(task, checkpoint, selection, *load_networks(task, selection, folder), folder)


def read_samples(task: HubTask[Any], checkpoint: Checkpoint) -> Selection:
    selection, pinned = select_samples(task), checkpoint.evidence
    if pinned is None or selection.evidence.model_copy(update={"reference": pinned.reference}) != pinned:
        raise BadInput("The data changed during the run. Run again once it is written.")
    return selection


def exportable(
    task: HubTask[Any],
    checkpoint: Checkpoint,
    selection: Selection,
    pipeline: Pipeline,
    networks: list[Network],
    folder: Path,
) -> Exportable:
    """Write the task's files into the export's `folder`, and see that they alone can take raw input."""
    companions = Export.companions_in(folder)
    copy_companions(checkpoint, companions, trust_remote_code=task.settings.trust_remote_code)
    task.save_processor(companions)
    clean_files(companions)
    usage = None
    if not checkpoint.files.preprocess:
        check_companions(task, companions, selection.held_out[:8])
        decoding = pipeline.decoding if isinstance(pipeline, GenerationPipeline) else None
        usage = Usage(
            processor=task.auto_processor,
            make_inputs=task.usage_input,
            show_answer=task.usage_output,
            js_arguments=task.js_arguments,
            js_model=task.js_model,
            in_sentence_transformers=isinstance(task, SentenceText) and task.loads_in_sentence_transformers,
            generates=isinstance(task, Generative),
            hears_language=bool(decoding and decoding.speech and decoding.speech.languages),
            image_token=decoding.image_token if decoding else None,
            prompt=list(task.example_prompt) if isinstance(task, Generative) else [],
            rules=Rules.of(task.generation_config) if isinstance(task, Generative) else Rules(),
        )
    return Exportable(
        pipeline=pipeline,
        networks=networks,
        usage=usage,
        facts=_facts(task),
        max_length=task.max_length,
        tested_length=task.tested_length,
        notes=lambda: [*_class_notes(task), *_label_notes(task)],
        untested=lambda: task.untested,
    )


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    task = open_task(checkpoint.files, settings)
    # The model's code and the tokenizer are loaded now, since they are no part of its load time.
    model_class(task)
    _ = task.lengths
    if isinstance(task, Generative):
        loaded = cache(partial(_generating, task))
        return lambda graph: loaded().with_own_cache(graph)
    return lambda graph: partial(
        answer, module_of(task.graphs[graph], load_model(task)[0]), outputs=task.graphs[graph].outputs
    )


def load_networks(task: HubTask[Any], selection: Selection, folder: Path) -> tuple[Pipeline, list[Network]]:
    """Raises `BadInput` if an answer would rest on weights that are missing or NaN."""
    if isinstance(task, Generative):
        loaded = _generating(task, selection)
        networks = generating_networks(loaded, selection, partial(Export.cases_in, folder))
        return GenerationPipeline.of(loaded.decoding, task.measure), networks
    measures = {name: own.measure for name, own in task.graphs.items()}
    return Pipeline(measures=measures), pretrained_networks(task, selection)


def _generating(task: Generative[Any], selection: Selection | None = None) -> GeneratingModel:
    return (SeeingModel if task.sees_pictures else GeneratingModel)(task, selection)


def _facts(task: HubTask[Any]) -> dict[str, str]:
    config = read_json(task.folder / "config.json")
    config |= config.get("text_config") or {}
    found = {fact: [config[key] for key in keys if key in config] for fact, keys in FACTS.items()}
    facts = {fact: str(values[0]) for fact, values in found.items() if values}
    if "classification" in task.name and task.labels:
        facts["labels"] = json.dumps(task.labels, ensure_ascii=False)
    if task.modality == "audio" and not task.files.preprocess:
        facts["sample_rate"] = str(task.processor.sampling_rate)
    return facts


def _class_notes(task: HubTask[Any]) -> list[str]:
    saved = saved_class(task.config)
    if not saved or "auto_map" in task.config or hasattr(transformers, saved):
        return []
    return [
        f"The checkpoint was saved from {saved}, whose code it does not hold, and ran as transformers' own "
        f"class for {task.name}. If its forward() answers otherwise, ship it with --factory."
    ]


def _label_notes(task: HubTask[Any]) -> list[str]:
    """The labels themselves are the user's data, and notes are published."""
    unknown = task.unknown_labels.total()
    return (
        [f"{unknown} labels in the data are not among the model's, and were not scored."] if unknown else []
    )
