"""A transformers checkpoint and its samples, as a network."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from onnxship.core.errors import BadInput, OnnxshipError, first_line
from onnxship.core.tensors import Tensors
from onnxship.export.axes import infer_axes
from onnxship.export.loading import load_model, trusted_outputs
from onnxship.export.network import Network, answer
from onnxship.export.pretrained.batches import Batches
from onnxship.export.pretrained.fixed_noise import NOTE, FixedNoise, draws_noise
from onnxship.export.pretrained.sentence_modules import SentenceEncoder
from onnxship.export.pretrained.tower import Tower
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.sentence_text import SentenceText
from onnxship.pipelines.selection import Selection, select_samples, without_repeats
from onnxship.pipelines.text_embeddings import POOLING_MASK


def pretrained_networks(task: HubTask[Any], selection: Selection) -> list[Network]:
    model, unfilled = load_model(task)
    return [
        _network(name, own, selection if own is task else select_samples(own), model, unfilled)
        for name, own in task.graphs.items()
    ]


def _network(
    name: str, task: HubTask[Any], selection: Selection, model: Any, unfilled: dict[str, Tensor]
) -> Network:
    module = module_of(task, model)
    traced = Batches(task, selection).traced()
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
    noisy = draws_noise(module, example, outputs)
    module = FixedNoise(module) if noisy else module
    selection = without_repeats(task, selection)
    batches = Batches(task, selection, lambda given: answer(module, {it: given[it] for it in names}, outputs))
    batches.notes += [*selection.notes, NOTE] if noisy else selection.notes
    return Network(
        name=name,
        module=module,
        outputs=outputs,
        example=example,
        batches=lambda: (
            replace(batch, inputs={name: batch.inputs[name] for name in names}) for batch in batches
        ),
        name_axes=partial(
            infer_axes, inputs=names, input_names=task.input_axes, output_names=task.output_axes
        ),
        notes=batches.notes,
        evidence=selection.evidence,
        idle_parameters=module.idle_parameters(example) if isinstance(module, Tower) else 0,
    )


def module_of(task: HubTask[Any], model: Any) -> nn.Module:
    """transformers' model and, where the checkpoint lists them, sentence-transformers' modules after it."""
    if task.method:
        return Tower(model, task.method, task.outputs[0]).eval()
    if isinstance(task, SentenceText) and task.sentence.followers:
        return SentenceEncoder(model, task.sentence).eval()
    return model


def _input_names(model: Any, encoded: Tensors) -> list[str]:
    """What the processor gives and `forward` names, in `forward`'s order."""
    parameters = [*inspect.signature(model.forward).parameters, POOLING_MASK]
    return [name for name in parameters if name in encoded and name != "labels"] or list(encoded)
