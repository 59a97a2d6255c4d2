"""A whole transformers model and its samples, as networks. One that generates is left to `generation`."""

import inspect
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from onnxship.checkpoint.forms.own_class import own_class
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.rows import rows_of
from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export.companions import check_companions, clean_files, copy_companions
from onnxship.export.generation import networks as generation
from onnxship.export.loading import Weights, load_model, model_class, trusted_outputs
from onnxship.export.network import Exportable, Network, OneOutput, answer, as_torch
from onnxship.export.prediction.files import write_predictor
from onnxship.export.prediction.raw_answers import raw_answers
from onnxship.export.pretrained.batches import Batches
from onnxship.export.pretrained.sentence_modules import SentenceEncoder
from onnxship.export.record import Export, ExportSettings, Usage
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.pipeline import Pipeline
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import Selection
from onnxship.predict.prompts import POOLING_MASK

FACTS = {"vocab_size": ("vocab_size",), "hidden_size": ("hidden_size", "dim", "n_embd", "d_model")}
"""What a file's metadata takes from the config, and the keys under which configs have it."""
LoadNetworks = Callable[[HubTask, Selection, Path], Exportable]
# Both are primes, so that the channels start far apart in the table.
NOISE_TABLE, NOISE_STRIDE = 65537, 4099
NOISE_NOTE = "The model draws noise as it runs. The files hold one fixed draw, and so always answer alike."


def load_networks(task: HubTask, selection: Selection, folder: Path) -> Exportable:
    """Raises `BadInput` if an answer would rest on weights that are missing or NaN."""
    if isinstance(task.head, Generative):
        return generation.load(task, selection, folder)
    model, unfilled = load_model(task)
    networks = [
        _network(name, own, selection if own is task else rows_of(own), model, unfilled)
        for name, own in task.graphs.items()
    ]
    pipeline = Pipeline(measures={name: own.measure for name, own in task.graphs.items()})
    is_steady = not isinstance(networks[0].module, FixedNoise)
    return Exportable(pipeline, networks, original=model if is_steady else None)


def load(
    checkpoint: Checkpoint, settings: ExportSettings, folder: Path, networks: LoadNetworks = load_networks
) -> Exportable:
    """Also writes the task's files into the export's `folder`, and sees that they alone take raw input."""
    task = open_task(checkpoint.files, settings)
    selection, pinned = rows_of(task), checkpoint.evidence
    if pinned is None or selection.evidence.model_copy(update={"reference": pinned.reference}) != pinned:
        raise BadInput("The data changed during the run. Run again once it is written.")
    model = networks(task, selection, folder)
    companions = Export.companions_in(folder)
    copy_companions(checkpoint, companions, trust_remote_code=settings.trust_remote_code)
    task.save_files(companions)
    clean_files(companions)
    prediction, usage = write_predictor(task, model, selection, companions), None
    if not checkpoint.files.preprocess:
        check_companions(task, companions, selection.held_out[:8])
        usage = Usage(
            call=prediction.example_call, in_sentence_transformers=task.reader.in_sentence_transformers
        )
    return replace(
        model,
        usage=usage,
        raw_answers=partial(raw_answers, prediction.library, selection),
        facts=model.facts | _facts(task),
        max_length=task.reader.max_length,
        tested_length=task.reader.tested_length,
        notes=[*_notes(task, selection), *prediction.notes],
        untested=task.untested,
    )


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    task = open_task(checkpoint.files, settings)
    # The model's code and the tokenizer are loaded now, since they are no part of its load time.
    model_class(task)
    _ = task.reader.lengths
    if isinstance(task.head, Generative):
        return generation.pytorch_models(task)

    def load_graph(name: str) -> Model:
        head = task.graphs[name].head
        return partial(answer, _module_of(head, load_model(task)[0]), outputs=head.outputs)

    return load_graph


def _facts(task: HubTask) -> dict[str, str]:
    config = task.head.config | (task.head.config.get("text_config") or {})
    found = {fact: [config[key] for key in keys if key in config] for fact, keys in FACTS.items()}
    facts = {fact: str(values[0]) for fact, values in found.items() if values}
    if "classification" in task.name and task.head.labels:
        facts["labels"] = json.dumps(task.head.labels, ensure_ascii=False)
    if task.reader.modality == "audio" and not task.files.preprocess:
        facts["sample_rate"] = str(task.reader.processor.sampling_rate)
    return facts


def _notes(task: HubTask, selection: Selection) -> Iterator[str]:
    if saved := own_class(task.head.config):
        yield (
            f"The checkpoint was saved from {saved}, whose code it does not hold, and ran as transformers' "
            f"own class for {task.name}. If its forward() answers otherwise, ship it with --factory."
        )
    if task.head.config.get("attention_type") == "block_sparse":
        yield (
            "The files have full attention, to which transformers switches for good at the first short text. "
            "Until then it uses block-sparse attention, and so answers long texts differently."
        )
    if unknown := selection.unknown_labels:  # Notes are published, so they do not quote the labels.
        yield f"{unknown} labels in the data are not among the model's, and were not scored."


def _network(name: str, task: HubTask, selection: Selection, model: Any, unfilled: Weights) -> Network:
    module, batches = _module_of(task.head, model), Batches(task, selection)
    traced = batches.traced()
    names = input_names(model, traced)
    example = {name: traced[name] for name in names}
    with blaming_input(
        f"The model does not run in PyTorch on a batch of {task.name} input",
        "Check --task, and that its config and its tokenizer or processor belong together. "
        "A model with other inputs can ship as your own network, with --factory.",
    ):
        outputs = trusted_outputs(module, example, task, unfilled)
    batches.drop_repeats()
    if _draws_noise(module, example, outputs):
        module = FixedNoise(module)
        batches.notes.append(NOISE_NOTE)
    batches.answer_with(lambda given: answer(module, {name: given[name] for name in names}, outputs))
    return Network(
        name=name,
        module=module,
        outputs=outputs,
        example=example,
        batches=lambda: (replace(it, inputs={name: it.inputs[name] for name in names}) for it in batches),
        name_axes=partial(batches.name_axes, names),
        notes=batches.notes,
        evidence=batches.selection.evidence,
        idle_parameters=_idle_parameters(module, example) if isinstance(module, OneOutput) else 0,
    )


def _module_of(head: Head, model: Any) -> nn.Module:
    """transformers' model and, where the checkpoint lists them, sentence-transformers' modules after it."""
    if tower := head.method:  # One half of a model that embeds both texts and pictures.
        return OneOutput(model, head.outputs[0], lambda it, **rows: getattr(it, tower)(**rows).pooler_output)
    if isinstance(head.reader, SentenceReader) and head.reader.sentence.followers:
        return SentenceEncoder(model, head.reader.sentence).eval()
    return model


def input_names(model: Any, encoded: Tensors) -> list[str]:
    """What the processor gives and `forward` names, in `forward`'s order."""
    parameters = [*inspect.signature(model.forward).parameters, POOLING_MASK]
    return [name for name in parameters if name in encoded and name != "labels"] or list(encoded)


@torch.enable_grad()
def _idle_parameters(tower: OneOutput, example: Tensors) -> int:
    """How many of the model's parameters do not reach this tower's output."""
    parameters = [parameter for parameter in tower.parameters() if parameter.requires_grad]
    total = tower(**as_torch(example))[tower.output].sum()
    gradients = torch.autograd.grad(total, parameters, allow_unused=True)
    return sum(it.numel() for it, gradient in zip(parameters, gradients, strict=True) if gradient is None)


def _draws_noise(module: nn.Module, example: Tensors, outputs: list[str]) -> bool:
    before, first = torch.get_rng_state(), answer(module, example, outputs)
    if torch.get_rng_state().equal(before):
        return False
    return not all(map(np.array_equal, first.values(), answer(module, example, outputs).values()))


class FixedNoise(nn.Module):
    """Gives a model one fixed draw of noise, without which no answer of it could be checked.

    A value depends only on its channel and its position, and so not on the batch or its padding.
    """

    normal: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("normal", torch.randn(NOISE_TABLE, generator=torch.Generator().manual_seed(0)))
        self.eval()

    def forward(self, **inputs: Tensor) -> Any:
        with mock.patch.multiple(
            torch,
            randn=self._normal,
            randn_like=lambda tensor, **_: self._normal(tensor.shape),
            rand=partial(self._uniform, torch.rand),
        ):
            return self.module(**inputs)

    def _normal(self, *sizes: Any, **_: Any) -> Tensor:
        shape = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
        places = torch.arange(shape[-1])
        if len(shape) > 2:
            places = places + NOISE_STRIDE * torch.arange(shape[-2])[:, None]
        return self.normal[places % NOISE_TABLE].expand(*shape).clone()

    def _uniform(self, rand: Any, *sizes: Any, **options: Any) -> Tensor:
        """LayerDrop draws one number even outside training, and does not use it."""
        if sizes == ([],):
            return rand(*sizes, **options)
        return (1 + torch.erf(self._normal(*sizes) / 2**0.5)) / 2
