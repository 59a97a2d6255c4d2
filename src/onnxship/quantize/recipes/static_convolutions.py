"""Convolutions in integers, with a calibrated range for every activation.

Dynamic quantization makes a convolution slower than in fp32. ONNX Runtime turns each
operator that stands between DequantizeLinear and QuantizeLinear into its integer form.
"""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer
from onnxship.quantize.recipes.integer_products import uint8_grid
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.stored import Stored, corrected_bias

Grids = dict[ir.Value, tuple[np.float32, np.uint8]]


def integer_values(graph: ir.Graph, layers: Collection[Layer]) -> dict[ir.Value, ir.Value]:
    """The values to hold in 8 bits, each mapped to the value whose calibrated range it uses."""
    convolutions = {layer.node for layer in layers}
    held = {layer.input: layer.input for layer in layers}
    for node in graph:
        if node in convolutions or (node.op_type == "Add" and all(value in held for value in node.inputs)):
            activated = _activated(node.outputs[0])
            held[activated] = activated
        elif node.op_type == "MaxPool" and node.inputs[0] in held and node.inputs[0] is not None:
            held[node.outputs[0]] = held[node.inputs[0]]
    return held


def write_convolutions(
    graph: ir.Graph, layers: Mapping[Layer, Stored], ranges: Mapping[str, tuple[float, float]]
) -> None:
    held = integer_values(graph, layers)
    grids: Grids = {value: uint8_grid(*ranges.get(str(like.name), (0, 0))) for value, like in held.items()}
    for layer, stored in layers.items():
        _write_weights(layer, stored, grids[layer.input][0])
    order = {node: place for place, node in enumerate(graph)}
    for value, grid in grids.items():
        if uses := list(value.uses()):
            writer = Writer(min((use.node for use in uses), key=order.__getitem__))
            restored = writer.DequantizeLinear(writer.QuantizeLinear(value, *grid), *grid)
            for node, place in uses:
                node.replace_input_with(place, restored)


def _activated(value: ir.Value) -> ir.Value:
    """The output of the ReLU or Clip after `value`, if any. Quantizing to its range does the clipping."""
    following = value.consumers()
    clipped = len(following) == 1 and following[0].op_type in ("Relu", "Clip") and not value.is_graph_output()
    return following[0].outputs[0] if clipped else value


def _write_weights(layer: Layer, stored: Stored, input_scale: np.float32) -> None:
    writer, scales = Writer(layer.node), stored.scales.ravel()
    bias = corrected_bias(layer, stored)
    layer.node.replace_input_with(
        1, writer.DequantizeLinear(stored.integers, scales, np.zeros(len(scales), np.int8), axis=0)
    )
    if bias is not None:
        integers = np.rint(bias / (input_scale * scales)).clip(-(2**30), 2**30).astype(np.int32)
        layer.node.resize_inputs(3)
        layer.node.replace_input_with(2, writer.DequantizeLinear(integers, input_scale * scales, axis=0))
