"""Writing nodes before and after a model's graph."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, tidy
from onnxship.core.graph_files import amend, describe_tensor, save_graph
from onnxship.core.manifest import Tensor

Values = dict[str, ir.Value]
Shape = Sequence[int | str | None]
FLOAT, DOUBLE, STRING = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.STRING
UINT8, INT32, INT64 = ir.DataType.UINT8, ir.DataType.INT32, ir.DataType.INT64


class Nodes(Writer):
    """Writes at the end of a graph. Use only operators whose form is the same in every opset from 14 on."""

    def __init__(self, graph: ir.Graph) -> None:
        graph.append(end := ir.node("Constant", [], {"value_int": 0}))
        super().__init__(end)

    def input(self, name: str, dtype: ir.DataType, shape: Shape) -> ir.Value:
        self.graph.inputs.append(value := ir.val(name, dtype, shape))
        return value

    def output(self, name: str, value: ir.Value, dtype: ir.DataType, shape: Shape) -> None:
        named = self.Cast(value, to=dtype) if dtype != STRING else self.Identity(value)
        named.name, named.dtype, named.shape = name, dtype, ir.Shape(shape)
        self.graph.outputs.append(named)

    def as_subgraph(self) -> ir.Graph:
        """With names that the outer graph does not have."""
        for number, node in enumerate(self.graph):
            node.outputs[0].name = f"{self.graph.name}.{number}"
        return self.graph

    def strings(self, *texts: str) -> ir.Value:
        return self.Constant(value_strings=list(texts))

    def length(self, value: ir.Value, axis: int = 0) -> ir.Value:
        """As a scalar."""
        return self.Gather(self.Shape(value), axis)

    def listed(self, *scalars: ir.Value | int) -> ir.Value:
        return self.Concat(*(self.Reshape(it, [1]) for it in scalars), axis=0)

    def to_double(self, value: ir.Value) -> ir.Value:
        return self.Cast(value, to=DOUBLE)

    def to_int(self, value: ir.Value) -> ir.Value:
        """Towards zero, as `int()` does."""
        return self.Cast(value, to=INT64)

    def ones(self, shape: ir.Value) -> ir.Value:
        return self.Expand(np.int64(1), shape)


def save_alone(front: Callable[[Nodes], Values], opset: int, path: Path) -> None:
    """A graph that gives the model's inputs."""
    graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="front")
    nodes = Nodes(graph)
    for name, value in front(nodes).items():
        nodes.output(name, value, DOUBLE, ())
        graph.outputs[-1].shape = None
    tidy(model := ir.Model(graph, ir_version=onnx.IR_VERSION))
    save_graph(model, path)


def save_wrapped(
    source: Path,
    front: Callable[[Nodes], Values],
    ending: Callable[[Nodes, Values], None],
    kept: Sequence[str],
    path: Path,
) -> tuple[list[Tensor], list[Tensor]]:
    """The graph in `source` between `front` and `ending`, with its `kept` outputs. Gives the interface."""
    model = ir.load(source)
    graph, format_version = model.graph, model.ir_version
    taken, given = list(graph.inputs), {str(value.name): value for value in graph.outputs}
    graph.inputs.clear()
    graph.outputs.clear()
    made = front(nodes := Nodes(graph))
    for old in taken:
        new = nodes.Cast(made[str(old.name)], to=old.dtype)
        new.name, new.type, new.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(new)
    ending(nodes, given)
    graph.outputs.extend(given[name] for name in kept)
    graph.sort()
    tidy(model)
    save_graph(model, path)
    # The source's version may be raised, to keep out a runtime that would get it wrong.
    amend(path, onnx.ModelProto(ir_version=max(format_version, model.ir_version)))
    return list(map(_described, graph.inputs)), list(map(_described, graph.outputs))


def _described(value: ir.Value) -> Tensor:
    tensor = describe_tensor(value)
    return tensor.model_copy(update={"dtype": "string"}) if value.dtype == STRING else tensor
