"""Weight-only quantization: int8 rows, or blocks with a scale each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB, Writer, replace_value
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.rounding import BLOCK
from onnxship.quantize.recipes.shared_input import divided, joined_bias, replace_outputs
from onnxship.quantize.recipes.stored import FINE_STEPS, Stored, corrected_bias

INT8_ACTIVATIONS = 4


def write_restored(layer: Layer, stored: Stored, *, qdq: bool = False) -> None:
    """ONNX Runtime folds Cast and Mul at load, but not DequantizeLinear, which `qdq` asks for."""
    writer, scales = Writer(layer.node), stored.scales if stored.by_row else stored.scales.T
    if qdq:
        weight = writer.DequantizeLinear(stored.integers, scales.ravel(), axis=0 if stored.by_row else 1)
    else:
        weight = writer.Mul(writer.to_float(stored.integers), scales)
    if layer.kind == "linear":
        weight = writer.Transpose(weight, perm=[1, 0]) if stored.by_row else weight
        product, bias = writer.MatMul(layer.input, weight), corrected_bias(layer, stored)
        replace_value(layer.end.outputs[0], product if bias is None else writer.Add(product, bias))
        return
    outputs, channels, *window = layer.shape
    if layer.kind == "frames":
        weight = writer.Transpose(writer.Reshape(weight, [outputs, *window, channels]), perm=[0, 2, 1])
    layer.node.replace_input_with(1, writer.Reshape(weight, [outputs, channels, *window]))


def write_blocks(layers: Mapping[Layer, Stored]) -> None:
    """The layers read one input, and become one wide product. ONNX Runtime joins their weights at load."""
    first, stored = next(iter(layers.items()))
    writer = Writer(first.node)

    def joined(parts: list[Any]) -> Any:
        return writer.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    product = writer.MatMulNBits(
        divided(writer, first.input, stored),
        joined([it.integers for it in layers.values()]),
        writer.Reshape(writer.to_float(joined([_half_scales(it) for it in layers.values()])), [-1]),
        _domain=CONTRIB,
        K=first.features[1],
        N=sum(layer.features[0] for layer in layers),
        bits=_bits(stored),
        block_size=_block_size(stored),
        accuracy_level=INT8_ACTIVATIONS,
    )
    product.dtype = ir.DataType.FLOAT  # Shape inference does not know the operator.
    bias = joined_bias(layers)
    replace_outputs(writer, layers, product if bias is None else writer.Add(product, bias))


def write_lookup(layer: Layer, stored: Stored, *, for_gpu: bool = False) -> None:
    """Only the rows that were looked up are turned back into floats, each with its own scale.

    WebGPU leaves the integers to the CPU, and looks up the scales itself. `for_gpu` gives it those in fp32,
    which needs no shader-f16, and int32 indices: transformers.js 3 uploads int64 ones over another input.
    """
    replace_value(
        layer.node.outputs[0], looked_up_rows(Writer(layer.node), layer, stored, layer.input, for_gpu)
    )


def write_restored_table(layer: Layer, stored: Stored) -> None:
    """The whole table is turned back into floats when the file is loaded, so that a GPU can look it up."""
    writer = Writer(layer.node)
    layer.node.replace_input_with(
        0, looked_up_rows(writer, layer, stored, writer.Range(0, layer.shape[0], 1))
    )


def looked_up_rows(
    writer: Writer, layer: Layer, stored: Stored, indices: ir.Value, for_gpu: bool = False
) -> ir.Value:
    def looked_up(scales: ir.TensorProtocol) -> ir.Value:
        if for_gpu:
            return writer.Gather(writer.to_float(scales), writer.Cast(indices, to=ir.DataType.INT32))
        found = writer.Gather(scales, indices)
        return found if scales.dtype == ir.DataType.FLOAT else writer.to_float(found)

    rows = writer.to_float(writer.Gather(stored.integers, indices))
    if stored.remainders is not None:
        fine = writer.to_float(writer.Gather(stored.remainders, indices))
        rows = writer.Add(rows, writer.Div(fine, np.float32(FINE_STEPS)))
    if stored.integers.dtype == ir.DataType.INT8:
        return writer.Mul(rows, looked_up(ir.tensor(stored.scales)))
    bits = _bits(stored)
    if bits == 4:
        high = writer.Floor(writer.Div(rows := writer.Unsqueeze(rows, [-1]), np.float32(16)))
        rows = writer.Concat(writer.Sub(rows, writer.Mul(high, np.float32(16))), high, axis=-1)
    scales = writer.Unsqueeze(looked_up(_half_scales(stored)), [-1, -2] if bits == 4 else [-1])
    rows = writer.Mul(writer.Sub(rows, np.float32(1 << bits - 1)), scales)
    shape = writer.Concat(writer.Shape(indices), [stored.scales.shape[1] * _block_size(stored)], axis=0)
    rows = writer.Slice(writer.Reshape(rows, shape), [0], [layer.features[1]], [-1])
    return divided(writer, rows, stored)


def _bits(stored: Stored) -> int:
    return 8 * stored.integers.shape.numpy()[-1] // _block_size(stored)


def _block_size(stored: Stored) -> int:
    """The integers' last axis has a block's bytes, which for 4 bits are fewer than its weights."""
    return max(stored.integers.shape.numpy()[-1], BLOCK)


def _half_scales(stored: Stored) -> ir.TensorProtocol:
    return ir.tensor(stored.scales.astype(np.float16), name=f"{stored.integers.name}.scales")
