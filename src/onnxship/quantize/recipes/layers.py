"""Finding the layers that hold a graph's weights, and grouping them into the blocks that a plan names."""

import math
import re
from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import array_of, constant_of, input_at, inputs_of, producer_of
from onnxship.core.graph_files import bytes_of
from onnxship.core.tensors import Array

Kind = Literal["linear", "frames", "convolution", "table"]
"""`frames` is a convolution over time with all channels, which is a matrix product on windows."""

# A layer this much smaller than the usual one is a head: it saves no time, and its errors go straight out.
SMALL_LAYER = 1 / 16
SMALL_TABLE = 1 / 100
FEWEST_INPUTS = 16


@dataclass(frozen=True)
class Layer:
    kind: Kind
    node: ir.Node
    weight: ir.Value
    transposed: bool = False
    """Whether a linear layer's weight is stored as [out, in]."""

    @property
    def name(self) -> str:
        return str(self.weight.name)

    @property
    def input(self) -> ir.Value:
        return inputs_of(self.node)[1 if self.kind == "table" else 0]

    @property
    def rows(self) -> Array:
        """The weight with one row for each output feature. A window is laid out frame by frame."""
        weight = array_of(self.weight)
        if self.kind == "linear" and not self.transposed:
            return np.ascontiguousarray(weight.T)
        return (weight.swapaxes(1, 2) if self.kind == "frames" else weight).reshape(len(weight), -1)

    @property
    def features(self) -> tuple[int, int]:
        """The shape of `rows`."""
        outputs = self.shape[1 if self.kind == "linear" and not self.transposed else 0]
        return outputs, math.prod(self.shape) // outputs

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.weight.const_value is not None
        return tuple(self.weight.const_value.shape.numpy())

    @property
    def is_grouped(self) -> bool:
        """Whether it is a convolution whose outputs each see only some channels."""
        return self.node.attributes.get_int("group", 1) > 1

    @property
    def bias(self) -> ir.Value | None:
        """The node's third input or, after a MatMul, the constant that is added next."""
        if self.end is self.node:
            return input_at(self.node, 2)
        return next(value for value in self.end.inputs if value is not self.node.outputs[0])

    @property
    def end(self) -> ir.Node:
        """The node whose output is the layer's."""
        product = self.node.outputs[0]
        if self.node.op_type == "MatMul" and len(product.uses()) == 1 and not product.is_graph_output():
            ((following, place),) = product.uses()
            added = constant_of(following.inputs[1 - place]) if following.op_type == "Add" else None
            if added is not None and added.shape.numpy() == self.features[:1]:
                return following
        return self.node


@dataclass(frozen=True)
class Block:
    """Layers that share an input or a weight, and so a precision."""

    name: str
    layers: tuple[Layer, ...]

    @property
    def kind(self) -> Kind:
        return next((layer.kind for layer in self.layers if layer.kind != "table"), "table")

    @property
    def is_tied(self) -> bool:
        """Whether a table is also a linear layer's weight."""
        return self.kind != "table" and any(layer.kind == "table" for layer in self.layers)

    @property
    def weights(self) -> dict[str, Layer]:
        """One layer for each weight."""
        return {layer.name: layer for layer in sorted(self.layers, key=lambda layer: layer.kind != "table")}

    @property
    def size(self) -> int:
        return sum(bytes_of(layer.weight) for layer in self.weights.values())


def float_bytes(graph: ir.Graph) -> int:
    return sum(bytes_of(value) for value in graph.initializers.values() if value.dtype == ir.DataType.FLOAT)


def find_layers(graph: ir.Graph) -> list[Layer]:
    return [layer for node in graph if (layer := _as_layer(node))]


def find_blocks(graph: ir.Graph) -> dict[str, Block]:
    """The blocks that are worth quantizing, in the graph's order."""
    layers, total = find_layers(graph), float_bytes(graph)
    usual = median([bytes_of(layer.weight) for layer in layers if layer.kind == "linear"] or [0])
    least = {"linear": usual * SMALL_LAYER, "table": total * SMALL_TABLE}
    groups: list[list[Layer]] = []
    for layer in layers:
        is_narrow = layer.kind == "linear" and layer.features[1] < FEWEST_INPUTS
        if is_narrow or bytes_of(layer.weight) < least.get(layer.kind, 0):
            continue
        for group in groups:
            if any(_belong_together(layer, other) for other in group):
                group.append(layer)
                break
        else:
            groups.append([layer])
    blocks: dict[str, Block] = {}
    for group in groups:
        name = _readable(group)
        name += f" ({len(blocks)})" if name in blocks else ""
        blocks[name] = Block(name, tuple(group))
    return blocks


def _belong_together(one: Layer, other: Layer) -> bool:
    return one.weight is other.weight or (one.kind == other.kind == "linear" and one.input is other.input)


def _readable(layers: list[Layer]) -> str:
    first, *others = dict.fromkeys(
        re.sub(r"^(module\.)+|(\.weight(\.T)?)?(\.columns\d+_\d+)?$", "", layer.name) for layer in layers
    )
    return ", ".join([first, *(name.rpartition(".")[2] for name in others)])


def _as_layer(node: ir.Node) -> Layer | None:
    if node.op_type == "Gather" and node.attributes.get_int("axis", 0) == 0:
        return Layer("table", node, table) if (table := _weight(node.inputs[0], 2)) else None
    if node.op_type not in ("Conv", "MatMul", "Gemm"):
        return None
    if (bias := input_at(node, 2)) and ((fixed := constant_of(bias)) is None or len(fixed.shape) > 1):
        return None
    return _as_convolution(node) if node.op_type == "Conv" else _as_linear(node)


def _as_convolution(node: ir.Node) -> Layer | None:
    if (kernel := _weight(node.inputs[1], 3, 4, 5)) is None:
        return None
    layer, attributes = Layer("convolution", node, kernel), node.attributes
    over_time = len(layer.shape) == 3 and layer.shape[1] >= FEWEST_INPUTS
    dense = not layer.is_grouped and set(attributes.get_ints("dilations", [1])) == {1}
    has_own_pads = attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
    return Layer("frames", node, kernel) if over_time and dense and has_own_pads else layer


def _as_linear(node: ir.Node) -> Layer | None:
    attributes = node.attributes
    if attributes.get_int("transA") or any(attributes.get_float(it, 1.0) != 1 for it in ("alpha", "beta")):
        return None
    given, transposed = node.inputs[1], attributes.get_int("transB") == 1
    transpose = producer_of(given, "Transpose")
    if transpose and list(transpose.attributes.get_ints("perm", [1, 0])) == [1, 0]:
        given, transposed = transpose.inputs[0], not transposed
    return Layer("linear", node, weight, transposed) if (weight := _weight(given, 2)) else None


def _weight(value: ir.Value | None, *ranks: int) -> ir.Value | None:
    if value is None or not value.is_initializer() or (tensor := value.const_value) is None:
        return None
    return value if tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) in ranks else None
