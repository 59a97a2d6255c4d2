"""Matrix products and convolutions in integers, with dynamic or static (calibrated) activations.

Each is one operator in ONNX Runtime once the file is loaded. OpenVINO fuses the QDQ form.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB, Writer, write_windows
from onnxship.quantize.recipes.calibration import Activations, Ranges, integer_values
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.outliers import write_rotation
from onnxship.quantize.recipes.precisions import Precision
from onnxship.quantize.recipes.shared_input import concatenation_of, divided, joined_bias, replace_outputs
from onnxship.quantize.recipes.stored import Stored, corrected_bias
from onnxship.runtimes.target import Needs, Target, Trait

# The forms in which a quantized layer can be written. All compute nearly the same.
QDQ = Needs(traits=(Trait.QDQ_ONLY,))
"""A float product between QuantizeLinear and DequantizeLinear, which the runtime fuses."""
FUSED_PRODUCT = Needs(operators=("MatMulIntegerToFloat",))
"""One operator for an integer product, its scales and its bias."""
FEW_TRANSFERS = Needs(traits=(Trait.WEBGPU,))
"""Products that share an input are one, and only the largest table stays in integers once it is loaded.

In transformers.js 3, WebGPU can overwrite a buffer before it is read, when two results in a row come from
the CPU.
"""
TANH_GELU = Needs(operators=("FastGelu",), traits=(Trait.WASM,))
"""GELU by its tanh approximation, in a file with integer products."""

# A token of zeros, as padding may be, must not be divided by zero.
SMALLEST_PEAK = np.float32(1e-12)


class Quantized(NamedTuple):
    integers: ir.Value
    scale: ir.Value
    zero: ir.Value
    peaks: ir.Value | None = None
    """What each token was divided by first, if tokens have scales of their own."""


def write_products(
    layers: Mapping[Layer, Stored], precision: Precision, seen: Activations | None, target: Target
) -> None:
    """The layers read one input, which is quantized once. To save transfers, they become one wide product."""
    first, stored = next(iter(layers.items()))
    writer = Writer(first.node)
    given = _channels_last(writer, first) if first.kind == "frames" else first.input
    smoothed = divided(writer, given, stored)
    rotated = write_rotation(writer, smoothed) if stored.rotated else smoothed
    quantized = _quantized(writer, rotated, first, precision, stored, seen)
    as_one = target.meets(FEW_TRANSFERS) or concatenation_of(layers)
    for group in [layers] if as_one else [{layer: own} for layer, own in layers.items()]:
        writer = Writer(next(iter(group)).node)
        replace_outputs(writer, group, _product(writer, quantized, group, target))


def _product(
    writer: Writer, quantized: Quantized, layers: Mapping[Layer, Stored], target: Target
) -> ir.Value:
    (integers, scale, zero, peaks), stored = quantized, layers.values()
    weights = [writer.Transpose(it.integers, perm=[1, 0]) if it.by_row else it.integers for it in stored]
    weight = writer.Concat(*weights, axis=1) if len(weights) > 1 else weights[0]
    scales, bias = np.concatenate([it.scales.ravel() for it in stored]), joined_bias(layers)
    if target.meets(QDQ):
        weight = writer.DequantizeLinear(weight, scales, np.zeros(len(scales), np.int8), axis=1)
        result = writer.MatMul(writer.DequantizeLinear(integers, scale, zero), weight)
    elif scale.is_initializer() and target.meets(FUSED_PRODUCT):
        # ONNX Runtime would fold the two constant scales into one, and then not see what to fuse.
        own_bias, bias = (bias, None) if peaks is None else (None, bias)
        result = writer.MatMulIntegerToFloat(
            integers, weight, scale, scales, zero, None, own_bias, _domain=CONTRIB
        )
        result.dtype = ir.DataType.FLOAT  # Shape inference does not know the operator.
    else:
        product = writer.to_float(writer.MatMulInteger(integers, weight, zero))
        result = writer.Mul(product, writer.Mul(scale, scales))
    if peaks is not None:
        result = writer.Mul(result, peaks)
    return result if bias is None else writer.Add(result, bias)


def _quantized(
    writer: Writer,
    given: ir.Value,
    layer: Layer,
    precision: Precision,
    stored: Stored,
    seen: Activations | None,
) -> Quantized:
    has_large_tokens = precision is Precision.OUTLIER_AWARE and stored.has_large_tokens
    if precision in (Precision.PER_TOKEN, Precision.EQUALIZED) or has_large_tokens:
        return _per_token(writer, given, layer)
    # The calibrated range includes the outliers, so it is far too wide once they are split off.
    if precision is Precision.STATIC and seen and not stored.directions:
        divisors = 1 if stored.divisors is None else stored.divisors
        low, high = min((seen.low / divisors).min(), 0), max((seen.high / divisors).max(), 0)
        quantized = _on_grid(writer, given, *_uint8_grid(float(low), float(high)))
    else:
        quantized = Quantized(*writer.DynamicQuantizeLinear(given, _outputs=3))
    return quantized._replace(integers=_tokens(writer, quantized.integers, layer, layer.shape[1]))


def _per_token(writer: Writer, given: ir.Value, layer: Layer) -> Quantized:
    """Each token is divided by its largest size, which brings it between -1 and 1."""

    def reduced(operator: str, value: ir.Value) -> ir.Value:
        reduce = getattr(writer, operator)  # From opset 18 on, the axes are an input.
        return reduce(value, axes=[-1]) if writer.graph.opset_imports[""] < 18 else reduce(value, [-1])

    peaks = writer.Max(reduced("ReduceMax", given), writer.Neg(reduced("ReduceMin", given)), SMALLEST_PEAK)
    if layer.kind == "frames":
        peaks = reduced("ReduceMax", _tokens(writer, peaks, layer, channels=1))
    scaled = writer.Mul(_tokens(writer, given, layer, layer.shape[1]), writer.Reciprocal(peaks))
    return _on_grid(writer, scaled, np.float32(1 / 127), np.uint8(128))._replace(peaks=peaks)


def _uint8_grid(low: float, high: float) -> tuple[np.float32, np.uint8]:
    scale = np.float32((high - low) / 255) or np.float32(1)
    return scale, np.uint8(np.clip(round(-low / scale), 0, 255))


def _on_grid(writer: Writer, given: ir.Value, step: np.float32, zero_point: np.uint8) -> Quantized:
    scale, zero = writer.constant(step), writer.constant(zero_point)
    return Quantized(writer.QuantizeLinear(given, scale, zero), scale, zero)


def _channels_last(writer: Writer, layer: Layer) -> ir.Value:
    """The padded input as [batch, frames, channels]. ONNX Runtime cancels transposes between layers."""
    before, after = layer.node.attributes.get_ints("pads", [0, 0])
    frames = writer.Transpose(layer.input, perm=[0, 2, 1])
    return writer.Pad(frames, [0, before, 0, 0, after, 0]) if before or after else frames


def _tokens(writer: Writer, given: ir.Value, layer: Layer, channels: int) -> ir.Value:
    """What the product takes a row of at a time: for a convolution over time, its windows of frames."""
    if layer.kind != "frames":
        return given
    (stride,) = layer.node.attributes.get_ints("strides", [1])
    return write_windows(writer, given, layer.shape[2], stride, channels)


def write_convolutions(graph: ir.Graph, layers: Mapping[Layer, Stored], ranges: Ranges) -> None:
    """With a calibrated range for every activation. A dynamic one makes a convolution slower than in fp32.

    ONNX Runtime turns each operator between DequantizeLinear and QuantizeLinear into its integer form.
    """
    held = integer_values(graph, layers)
    grids = {value: _uint8_grid(*ranges.get(str(like.name), (0, 0))) for value, like in held.items()}
    for layer, stored in layers.items():
        _write_kernel(layer, stored, grids[layer.input][0])
    order = {node: place for place, node in enumerate(graph)}
    for value, grid in grids.items():
        if uses := list(value.uses()):
            writer = Writer(min((use.node for use in uses), key=order.__getitem__))
            restored = writer.DequantizeLinear(writer.QuantizeLinear(value, *grid), *grid)
            for node, place in uses:
                node.replace_input_with(place, restored)


def _write_kernel(layer: Layer, stored: Stored, input_scale: np.float32) -> None:
    writer, scales = Writer(layer.node), stored.scales.ravel()
    kernel = writer.DequantizeLinear(stored.integers, scales, np.zeros(len(scales), np.int8), axis=0)
    layer.node.replace_input_with(1, kernel)
    if (bias := corrected_bias(layer, stored)) is not None:
        integers = np.rint(bias / (input_scale * scales)).clip(-(2**30), 2**30).astype(np.int32)
        layer.node.resize_inputs(3)
        layer.node.replace_input_with(2, writer.DequantizeLinear(integers, input_scale * scales, axis=0))


def approximate_gelu(model: ir.Model) -> None:
    """GELU by its tanh approximation (Hendrycks and Gimpel, 2016), which is faster than erf on WASM.

    The two differ by less than 0.0005, far less than a step of the 8-bit activations around them.
    """
    from onnxscript.rewriter import RewritePass, RewriteRule
    from onnxscript.rewriter.ort_fusions.gelu import GeluErfFusion

    def by_tanh(op: Any, x: ir.Value) -> ir.Value:
        return op.FastGelu(x, _domain=CONTRIB)

    # The operator of opset 20, and the formula in the order that `ReorderGelu` gives it.
    exact = (lambda op, x: op.Gelu(x)), GeluErfFusion().pattern
    RewritePass([RewriteRule(it, by_tanh, lambda _, x: x.dtype == ir.DataType.FLOAT) for it in exact])(model)
