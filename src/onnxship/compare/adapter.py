"""Running another tool's file as if it had the inputs and outputs of our own graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnx_ir as ir

from onnxship.core.errors import BadInput
from onnxship.core.graph_editing import tidy
from onnxship.core.graph_files import save_graph, weight_bytes
from onnxship.core.tensors import LOGITS_TO_KEEP, Array, Model, Tensors
from onnxship.predict.decoding import positions
from onnxship.runtimes.onnx_runtime import Session

IMPLIED = {
    "token_type_ids": lambda inputs: np.zeros_like(inputs["input_ids"]),
    "position_ids": lambda inputs: positions(inputs["attention_mask"])[:, -inputs["input_ids"].shape[1] :],
}
"""Inputs that some exporters ask for, and that the checkpoint works out by itself."""
# What follows an output, as pooling does, has far fewer of the weights than this.
LARGEST_TAIL = 0.25
OTHER_MODEL = "Check --task, and that the file was made of this model."


@dataclass(frozen=True)
class Adapter:
    inputs: dict[str, tuple[str, str]]
    """For each of the file's inputs, our name and its type."""
    outputs: dict[str, str]
    """The file's name for each of our outputs that it has."""
    rest: Path | None
    """The part of our graph that gives the outputs which the file lacks, from those that it has."""
    unjudged: list[str]
    """The outputs that do not follow from the file's. Our graph gives them, so their figures say nothing."""

    @classmethod
    def between(cls, theirs: ir.Model, path: Path, ours: ir.Model, rest: Path, main_output: str) -> Self:
        inputs = _match_inputs(theirs.graph, ours.graph, path)
        outputs = _match_outputs(theirs.graph, ours.graph)
        lacking = [str(value.name) for value in ours.graph.outputs if value.name not in outputs]
        if not lacking:
            return cls(inputs, outputs, None, [])
        whole = weight_bytes(ours)
        _cut_at(ours, outputs)
        follows = bool(outputs) and weight_bytes(ours) < LARGEST_TAIL * whole
        if not (follows or main_output in outputs):
            own = ", ".join(str(value.name) for value in theirs.graph.outputs[:3])
            raise BadInput(f"{path} gives {own}, and not the checkpoint's {lacking[0]}. {OTHER_MODEL}")
        save_graph(ours, rest)
        return cls(inputs, outputs, rest, [] if follows else lacking)

    def feeding(self, model: Model) -> Model:
        """The file alone, under our names."""

        def answer(given: Tensors) -> Tensors:
            feed = {
                own: (given[name] if name in given else IMPLIED[name](given)).astype(dtype, copy=False)
                for own, (name, dtype) in self.inputs.items()
            }
            outputs = model(feed | {name: given[name] for name in given.keys() & {LOGITS_TO_KEEP}})
            return {name: _widened(outputs[own]) for name, own in self.outputs.items()}

        return answer

    def completing(self, model: Model, threads: int) -> Model:
        """The file with all of our outputs."""
        file, rest = self.feeding(model), self.rest and Session(self.rest, threads)
        return lambda given: (outputs := file(given)) | (rest(given | outputs) if rest else {})


def _widened(output: Array) -> Array:
    return output.astype(np.float32) if output.dtype == np.float16 else output


def _match_inputs(theirs: ir.Graph, ours: ir.Graph, path: Path) -> dict[str, tuple[str, str]]:
    own = [value for value in theirs.inputs if not value.is_initializer()]
    names = [value.name for value in ours.inputs]
    matched = {}
    for value in own:
        name = str(names[0] if len(own) == 1 and value.name not in names else value.name)
        if value.dtype is None or not (name in names or (name in IMPLIED and "input_ids" in names)):
            raise BadInput(f"{path} takes the input {name}, which the checkpoint does not. {OTHER_MODEL}")
        matched[str(value.name)] = name, value.dtype.numpy().name
    return matched


def _match_outputs(theirs: ir.Graph, ours: ir.Graph) -> dict[str, str]:
    """By name or, if no name is ours, the file's first output with ours of the same rank."""
    names = {value.name for value in theirs.outputs}
    if same := {str(value.name): str(value.name) for value in ours.outputs if value.name in names}:
        return same
    first = theirs.outputs[0]
    alike = (it for it in ours.outputs if first.shape is None or len(it.shape or ()) == len(first.shape))
    return {str(value.name): str(first.name) for value in list(alike)[:1]}


def _cut_at(model: ir.Model, given: Mapping[str, str]) -> None:
    """Turn these outputs into inputs, and drop what only they needed."""
    graph = model.graph
    for output in [value for value in graph.outputs if value.name in given]:
        graph.outputs.remove(output)
        graph.inputs.append(fed := ir.Value(name=output.name, type=output.type, shape=output.shape))
        output.name = f"{output.name}.cut"
        output.replace_all_uses_with(fed)
    tidy(model)
