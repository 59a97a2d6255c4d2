"""A transformers checkpoint and its samples, as a network."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from onnxship import progress
from onnxship.data.selection import Selection
from onnxship.errors import BadInput, OnnxshipError, first_line
from onnxship.export.axes import infer_axes
from onnxship.export.loading import load_model, trusted_outputs
from onnxship.export.network import Batch, Network
from onnxship.gate.cases import Group, Tensors
from onnxship.task_types.base import Encoded, TaskType

RAGGED_BATCHES = 4


def pretrained_network(task: TaskType[Any], selection: Selection) -> Network:
    model, unfilled = load_model(task)
    module = task.adapt(model).eval()
    samples = selection.held_out
    traced = task.encode([task.of_length(samples, length) for length in task.lengths.traced])
    names = _input_names(model, traced.tensors)
    example = {name: traced.tensors[name] for name in names}
    try:
        outputs = trusted_outputs(module, example, task, unfilled)
    except OnnxshipError:
        raise
    except Exception as error:
        raise BadInput(
            f"The model does not run in PyTorch on a batch of {task.name} input ({first_line(error)}). "
            "Check --task, and that its config and its tokenizer or processor belong together."
        ) from None
    notes: list[str] = []
    return Network(
        name=task.settings.name,
        module=module,
        outputs=outputs,
        example=example,
        batches=partial(_batches, task, selection, names, notes),
        name_axes=partial(
            infer_axes, inputs=names, input_names=task.input_axes, output_names=task.output_axes
        ),
        measure=task.measure,
        notes=notes,
    )


def _input_names(model: Any, encoded: Tensors) -> list[str]:
    """What the processor gives and `forward` names, in `forward`'s order."""
    parameters = inspect.signature(model.forward).parameters
    return [name for name in parameters if name in encoded] or list(encoded)


def _batches(
    task: TaskType[Any], selection: Selection, names: list[str], notes: list[str]
) -> Iterator[Batch]:
    def inputs(encoded: Encoded) -> Tensors:
        return {name: encoded.tensors[name] for name in names}

    samples, lengths = selection.held_out, task.lengths
    probes: list[tuple[Group, list[Any]]] = [
        ("shortest", [task.of_length(samples, lengths.shortest)]),
        ("typical", [task.of_length(samples, lengths.typical)]),
        ("longest", [task.of_length(samples, lengths.longest)]),
    ]
    for start in range(0, min(len(samples), 2 * RAGGED_BATCHES), 2):
        short = task.of_length(samples[start:], lengths.traced[1] + start % 4 // 2)
        probes.append(("ragged", [samples[start], short, samples[(start + 1) % len(samples)]]))
    for group, members in probes:
        encoded = task.encode(members)
        yield Batch(group, inputs(encoded), members[0].where, real=partial(task.real_positions, encoded))

    rows: list[tuple[Group, Any]] = [("held-out", sample) for sample in samples]
    rows += [("tuning", sample) for sample in selection.tuning]
    cut = 0
    for group, sample in progress.track(rows, "running PyTorch on the samples"):
        encoded, truth = task.encode_row(sample)
        cut += encoded.cut
        yield Batch(group, inputs(encoded), sample.where, truth, partial(task.scored_positions, encoded))
    if cut:
        notes.append(f"{cut} of {len(rows)} rows were longer than the limit, and were cut.")
