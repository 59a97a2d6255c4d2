"""Finding where a graph first departs from PyTorch.

torch.onnx.verification compares a graph with the trace that it was made from, and so cannot see a size or a
branch that the trace froze. Here the module itself runs. Its wrong output is followed back, from each result
to those that it was computed from, for as long as the graph has no value like them.
"""

import inspect
import traceback
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from onnxship.core.tensors import Array, Tensors
from onnxship.export.network import Network, as_torch
from onnxship.export.places import module_paths, node_named_in, place_in_stack
from onnxship.gate.distance import RMS_TOLERANCE, masked_positions
from onnxship.runtimes.onnx_runtime import Session

MOST_RECORDED_BYTES = 1 << 30
"""The graph's values take a few times as much. Running out of memory would hide the refusal."""


def alike(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape:
        return False
    expected, actual = expected.astype(float).ravel(), actual.astype(float).ravel()
    kept = ~masked_positions(expected)
    if (masked_positions(actual) == kept).any():
        return False
    error = np.linalg.norm(actual[kept] - expected[kept])
    return bool(error <= RMS_TOLERANCE * np.linalg.norm(expected[kept]))


@dataclass(frozen=True)
class _Result:
    array: Array
    place: str | None
    sources: list[int]
    """The numbers of the earlier results that it was computed from."""


class _Recorder(TorchFunctionMode):
    """Keeps the result of every torch function that the network calls."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.results: list[_Result] = []
        self._paths, self._bytes = module_paths(network.module), 0
        self._numbers = WeakTensorKeyDictionary()

    def numbers_of(self, values: object) -> list[int]:
        tensors = (value for value in tree_leaves(values) if isinstance(value, Tensor))
        return [self._numbers[tensor] for tensor in tensors if tensor in self._numbers]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = function(*args, **kwargs or {})
        sources = self.numbers_of((args, kwargs))
        for tensor in tree_leaves(args[0] if function is Tensor.__setitem__ else returned):
            if isinstance(tensor, Tensor):
                self._bytes += tensor.nbytes
                if self._bytes > MOST_RECORDED_BYTES:
                    raise MemoryError("The network's results are too large to keep.")
                array = tensor.numpy(force=True).copy()
                if tensor.is_complex():  # ONNX holds the two parts along a last axis.
                    array = np.stack([array.real, array.imag], axis=-1)
                frames = reversed(list(traceback.walk_stack(inspect.currentframe())))
                self._numbers[tensor] = len(self.results)
                self.results.append(_Result(array, place_in_stack(frames, self._paths), sources))
        return returned


def first_difference(network: Network, path: Path, inputs: Tensors) -> str | None:
    """The module and the line of the first result that the graph lacks, of those that lead to an output."""
    tensors = as_torch(inputs)
    with torch.no_grad(), _Recorder(network) as recorder:
        given = network.module(**tensors)
    in_graph = defaultdict(list)
    for array in _every_value(path, inputs):
        in_graph[array.shape].append(array)
    suspects, first = set(recorder.numbers_of([given[name] for name in network.outputs])), None
    for number, result in reversed(list(enumerate(recorder.results))):
        if number in suspects and not any(alike(result.array, it) for it in in_graph[result.array.shape]):
            suspects.update(result.sources)
            first = result.place
    return first


def _every_value(path: Path, inputs: Tensors) -> list[Array]:
    """What the graph computes, up to a node that fails. Weights would fill the memory, and are left out."""
    model, watched = ir.load(path), path.with_name("watched.onnx")
    nodes = list(model.graph)
    while True:
        model.graph.outputs[:] = [
            value for node in nodes if not _moves_a_weight(node) for value in node.outputs if value.name
        ]
        ir.passes.common.RemoveUnusedNodesPass()(model)
        ir.save(model, watched)
        try:
            values = Session(watched, 1, brief=True)(inputs) | inputs
            return [value for value in values.values() if isinstance(value, np.ndarray)]
        except Exception as error:
            if (failed := node_named_in(error, nodes)) is None:
                raise
            nodes = nodes[: nodes.index(failed)]


def _moves_a_weight(node: ir.Node) -> bool:
    return node.op_type == "Transpose" and all(value and value.is_initializer() for value in node.inputs)
