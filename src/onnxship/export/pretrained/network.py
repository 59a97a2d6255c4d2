"""A transformers model that answers in one call, and its samples, as networks."""

import inspect
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from onnxship.checkpoint.rows import rows_of
from onnxship.core.errors import BadInput, OnnxshipError, first_line
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export.loading import load_model, trusted_outputs
from onnxship.export.network import Exportable, Network, answer
from onnxship.export.pretrained.batches import Batches
from onnxship.export.pretrained.fixed_noise import NOTE, FixedNoise, draws_noise
from onnxship.export.pretrained.sentence_modules import SentenceEncoder
from onnxship.export.pretrained.tower import Tower
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.pipeline import Pipeline
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.pipelines.selection import Selection
from onnxship.pipelines.text_embeddings import POOLING_MASK


def load(task: HubTask, selection: Selection, folder: Path) -> Exportable:
    model, unfilled = load_model(task)
    networks = [
        _network(name, own, selection if own is task else rows_of(own), model, unfilled)
        for name, own in task.graphs.items()
    ]
    return Exportable(Pipeline(measures={name: own.measure for name, own in task.graphs.items()}), networks)


def pytorch_models(task: HubTask) -> Models:
    def load_graph(name: str) -> Model:
        head = task.graphs[name].head
        return partial(answer, _module_of(head, load_model(task)[0]), outputs=head.outputs)

    return load_graph


def _network(
    name: str, task: HubTask, selection: Selection, model: Any, unfilled: dict[str, Tensor]
) -> Network:
    module, batches = _module_of(task.head, model), Batches(task, selection)
    traced = batches.traced()
    names = _input_names(model, traced)
    example = {name: traced[name] for name in names}
    try:
        outputs = trusted_outputs(module, example, task, unfilled)
    except OnnxshipError:
        raise
    except Exception as error:
        raise BadInput(
            f"The model does not run in PyTorch on a batch of {task.name} input ({first_line(error)}). "
            "Check --task, and that its config and its tokenizer or processor belong together. "
            "A model with other inputs can ship as your own network, with --factory."
        ) from None
    batches.drop_repeats()
    if draws_noise(module, example, outputs):
        module = FixedNoise(module)
        batches.notes.append(NOTE)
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
        idle_parameters=module.idle_parameters(example) if isinstance(module, Tower) else 0,
    )


def _module_of(head: Head, model: Any) -> nn.Module:
    """transformers' model and, where the checkpoint lists them, sentence-transformers' modules after it."""
    if head.method:
        return Tower(model, head.method, head.outputs[0]).eval()
    if isinstance(head.reader, SentenceReader) and head.reader.sentence.followers:
        return SentenceEncoder(model, head.reader.sentence).eval()
    return model


def _input_names(model: Any, encoded: Tensors) -> list[str]:
    """What the processor gives and `forward` names, in `forward`'s order."""
    parameters = [*inspect.signature(model.forward).parameters, POOLING_MASK]
    return [name for name in parameters if name in encoded and name != "labels"] or list(encoded)
