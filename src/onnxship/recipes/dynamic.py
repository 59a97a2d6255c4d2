"""int8 for transformers: integer matrix products with activations scaled as they come, and int8 tables.

ONNX Runtime's `quantize_dynamic` writes the same products, but gives a whole table one scale, which one
large row ruins, and it takes several times as long.
"""

from __future__ import annotations

from statistics import median

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from onnxship.gate.cases import Array
from onnxship.recipes.layers import Linear, array_of, bytes_of, float_bytes, linear_layers, lookups

# x86 without VNNI adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 fits, 2 * 255 * 65 does not.
SAFE_PEAK = 64
FULL_PEAK = 127
# A layer this much smaller than the usual one is a head: it saves no time, and its errors go straight out.
SMALL_LAYER = 1 / 16
SMALL_TABLE = 1 / 100


def quantize_rows(matrix: Array, peak: int) -> tuple[Array, Array]:
    """Symmetric int8 with one scale a row."""
    scales = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)) / np.float32(peak)
    scales[scales < np.finfo(np.float32).tiny] = 1
    scaled = matrix / scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


class DynamicInt8(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        graph = self._graph = model.graph
        self._stored: dict[tuple[ir.Value, str], tuple[ir.Value, ir.Value]] = {}
        self._activations: dict[ir.Value, tuple[ir.Value, ...]] = {}
        layers, total = linear_layers(graph), float_bytes(graph)
        usual = median([bytes_of(layer.weight) for layer in layers] or [0])
        layers = [layer for layer in layers if bytes_of(layer.weight) >= usual * SMALL_LAYER]
        tables = [node for node in lookups(graph) if bytes_of(node.inputs[0]) >= total * SMALL_TABLE]
        self._tables = {node.inputs[0] for node in tables}
        for layer in layers:
            self._replace_linear(layer)
        for node in tables:
            self._replace_lookup(node)
        ir.passes.Sequential(common.RemoveUnusedNodesPass(), common.NameFixPass())(model)
        return ir.passes.PassResult(model, modified=bool(layers or tables))

    def _replace_linear(self, layer: Linear) -> None:
        tape = ir.tape.Tape()
        if layer.transposed and layer.weight in self._tables:  # Tied: one copy serves both uses.
            table, scales = self._store(layer.weight, layer.matrix.T, SAFE_PEAK, "table")
            weight = tape.op("Transpose", [table], {"perm": [1, 0]})
        else:
            layout = "transposed" if layer.transposed else "matrix"
            weight, scales = self._store(layer.weight, layer.matrix.T, SAFE_PEAK, layout)
        if layer.input not in self._activations:
            self._activations[layer.input] = tuple(
                tape.op_multi_out("DynamicQuantizeLinear", [layer.input], num_outputs=3)
            )
        given, scale, zero = self._activations[layer.input]
        product = tape.op(
            "Cast", [tape.op("MatMulInteger", [given, weight, zero])], {"to": ir.DataType.FLOAT}
        )
        result = tape.op("Mul", [product, tape.op("Mul", [scale, scales])])
        self._swap(layer.node, tape, result if layer.bias is None else tape.op("Add", [result, layer.bias]))

    def _replace_lookup(self, node: ir.Node) -> None:
        """Only the rows that were looked up are turned back into floats."""
        source, indices = node.inputs
        assert source is not None
        table, scales = self._store(source, array_of(source), FULL_PEAK, "table")
        tape = ir.tape.Tape()
        rows = tape.op("Cast", [tape.op("Gather", [table, indices])], {"to": ir.DataType.FLOAT})
        last_axis = tape.op("Constant", [], {"value": ir.tensor(np.array([-1], np.int64))})
        row_scales = tape.op("Unsqueeze", [tape.op("Gather", [scales, indices]), last_axis])
        self._swap(node, tape, tape.op("Mul", [rows, row_scales]))

    def _store(self, weight: ir.Value, rows: Array, peak: int, layout: str) -> tuple[ir.Value, ir.Value]:
        """The integers and scales of `weight`, made once for each layout."""
        if (weight, layout) not in self._stored:
            integers, scales = quantize_rows(rows, peak)
            integers = integers if layout == "table" else np.ascontiguousarray(integers.T)
            name = f"{weight.name}.{layout}"
            self._stored[weight, layout] = (
                self._add(f"{name}.int8", integers),
                self._add(f"{name}.scales", scales),
            )
        return self._stored[weight, layout]

    def _add(self, name: str, array: Array) -> ir.Value:
        value = ir.val(
            name,
            const_value=ir.tensor(array, name=name),
            type=ir.TensorType(ir.DataType.from_numpy(array.dtype)),
            shape=array.shape,
        )
        self._graph.register_initializer(value)
        return value

    def _swap(self, node: ir.Node, tape: ir.tape.Tape, result: ir.Value) -> None:
        ir.convenience.replace_nodes_and_values(self._graph, node, [node], tape.nodes, node.outputs, [result])
