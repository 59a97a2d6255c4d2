"""Finding the layers that hold a graph's weights."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxship.gate.cases import Array


@dataclass(frozen=True)
class Linear:
    """`input @ weight + bias`, whether written as MatMul or as Gemm."""

    node: ir.Node
    input: ir.Value
    weight: ir.Value
    transposed: bool
    """Whether the weight is stored as [out, in]."""
    bias: ir.Value | None = None

    @property
    def matrix(self) -> Array:
        """The weight as [in, out]."""
        return array_of(self.weight).T if self.transposed else array_of(self.weight)


def array_of(value: ir.Value) -> Array:
    assert value.const_value is not None
    return value.const_value.numpy()


def bytes_of(value: ir.Value | None) -> int:
    return value.const_value.nbytes if value is not None and value.const_value is not None else 0


def linear_layers(graph: ir.Graph) -> list[Linear]:
    return [layer for node in graph if node.op_type in ("MatMul", "Gemm") and (layer := _as_linear(node))]


def lookups(graph: ir.Graph) -> list[ir.Node]:
    """The Gather nodes that take rows from a table of floats."""
    return [
        node
        for node in graph
        if node.op_type == "Gather" and _is_matrix(node.inputs[0]) and node.attributes.get_int("axis", 0) == 0
    ]


def is_convolutional(graph: ir.Graph) -> bool:
    """Whether convolutions outweigh the layers that run once a token. A head runs only once a sample."""
    per_token = [layer for layer in linear_layers(graph) if layer.node.op_type == "MatMul"]
    convolutions = sum(bytes_of(node.inputs[1]) for node in graph if node.op_type == "Conv")
    return convolutions > sum(bytes_of(layer.weight) for layer in per_token)


def float_bytes(graph: ir.Graph) -> int:
    return sum(bytes_of(value) for value in graph.initializers.values() if value.dtype == ir.DataType.FLOAT)


def _as_linear(node: ir.Node) -> Linear | None:
    given, weight, bias = (*node.inputs, None)[:3]
    attributes = node.attributes
    if attributes.get_int("transA", 0) or {attributes.get_float(name, 1.0) for name in ("alpha", "beta")} != {
        1.0
    }:
        return None
    transposed = bool(attributes.get_int("transB", 0))
    producer = weight.producer() if weight is not None else None
    if (
        producer
        and producer.op_type == "Transpose"
        and list(producer.attributes.get_ints("perm", [1, 0])) == [1, 0]
    ):
        weight, transposed = producer.inputs[0], not transposed
    return Linear(node, given, weight, transposed, bias) if given and weight and _is_matrix(weight) else None


def _is_matrix(value: ir.Value | None) -> bool:
    tensor = value.const_value if value is not None and value.is_initializer() else None
    return tensor is not None and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) == 2
