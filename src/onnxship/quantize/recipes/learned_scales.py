"""int8 for a network that was trained with fake quantization: the scales that it learned, and no others.

Its weights lie on their grids already, so they are stored without loss. Each activation's grid is written in
the graph as `clip(x / scale, low, high) * scale`.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, array_of, inputs_of, producer_of, replace_value, tidy
from onnxship.core.tensors import Array
from onnxship.quantize.recipes.layers import Layer, find_layers
from onnxship.quantize.recipes.rounding import PAIR_LIMIT

STEPS_OFF = 1e-3


def keep_learned_scales(model: ir.Model, *, activations: bool) -> None:
    """With `activations`, in the QDQ form that runtimes fuse. Without, the file computes as the fp32 one."""
    grids = list(_activation_grids(model.graph)) if activations else []
    for end, given, scale, low, high in grids:
        writer, zero = Writer(end), np.uint8(-low)
        if high - low < 255:  # QuantizeLinear itself stops only at 255.
            given = writer.Clip(given, low * scale, high * scale)
        integers = writer.QuantizeLinear(given, scale, zero)
        replace_value(end.outputs[0], writer.DequantizeLinear(integers, scale, zero))
    # Without VNNI, x86 overflows where signed weights meet activations of all 8 bits.
    offset = 128 if any(high - low >= PAIR_LIMIT for *_, low, high in grids) else 0
    for layer in find_layers(model.graph):
        if (scales := _scales_of(layer)) is not None:
            _store_weight(layer, scales, offset if grids else None)
    tidy(model)


def _activation_grids(graph: ir.Graph) -> Iterator[tuple[ir.Node, ir.Value, Array, Array, Array]]:
    for node in [node for node in graph if node.op_type == "Mul"]:
        clip = producer_of(node.inputs[0], "Clip")
        divide = producer_of(clip.inputs[0], "Div") if clip else None
        grid = [inputs_of(node)[1], *inputs_of(clip)[1:]] if clip else []
        if divide and len(grid) == 3 and all(value.is_initializer() for value in grid):
            scale, low, high = (array_of(value).reshape(()) for value in grid)
            if low <= 0 < high <= low + 255 and not low % 1:
                yield node, inputs_of(divide)[0], scale, low, high


def _scales_of(layer: Layer) -> Array | None:
    """For each output feature, the finest step on which its weights lie. None if some lie on none."""
    rows = layer.rows
    peaks = np.abs(rows).max(axis=1)
    scales = np.where(peaks > 0, np.nan, 1).astype(np.float32)
    for largest in range(128, 0, -1):
        left = np.flatnonzero(np.isnan(scales))
        steps = rows[left] * (largest / peaks[left, None])
        fits = left[(np.abs(steps - np.rint(steps)).max(axis=1) < STEPS_OFF) & (steps.max(axis=1) < 127.5)]
        scales[fits] = peaks[fits] / largest
    return None if np.isnan(scales).any() else scales


def _store_weight(layer: Layer, scales: Array, offset: int | None) -> None:
    """Without an `offset`, ONNX Runtime turns it back into floats when it loads the file."""
    writer, weight = Writer(layer.node), array_of(layer.weight)
    axis = int(layer.kind == "linear" and not layer.transposed)
    spread = scales.reshape([-1 if place == axis else 1 for place in range(weight.ndim)])
    integers = (np.rint(weight / spread) + (offset or 0)).astype(np.uint8 if offset else np.int8)
    if offset is None:
        restored = writer.Mul(writer.to_float(integers), spread)
    else:
        zeros = np.full(len(scales), offset, integers.dtype)
        restored = writer.DequantizeLinear(integers, scales, zeros, axis=axis)
    layer.weight.replace_all_uses_with(restored)
    writer.graph.sort()
