"""Matrix products in integers, with dynamic or static (calibrated) quantization of the activations.

Each product is one operator in ONNX Runtime once the file is loaded. OpenVINO fuses the QDQ form.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB, Writer
from onnxship.quantize.recipes import forms
from onnxship.quantize.recipes.calibration import Activations
from onnxship.quantize.recipes.hadamard import write_rotation
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.shared_input import concatenation_of, divided, joined_bias, replace_outputs
from onnxship.quantize.recipes.stored import Stored
from onnxship.runtimes.target import Target

# A token of zeros, as padding may be, must not be divided by zero.
SMALLEST_PEAK = np.float32(1e-12)


class Quantized(NamedTuple):
    integers: ir.Value
    scale: ir.Value
    zero: ir.Value
    peaks: ir.Value | None = None
    """What each token was divided by first, if tokens have scales of their own."""


Quantize = Callable[[Writer, ir.Value], Quantized]
"""A way to turn a layer's input into integers."""


def uint8_grid(low: float, high: float) -> tuple[np.float32, np.uint8]:
    scale = np.float32((high - low) / 255) or np.float32(1)
    return scale, np.uint8(np.clip(round(-low / scale), 0, 255))


def write_products(layers: Mapping[Layer, Stored], quantize: Quantize, target: Target) -> None:
    """The layers read one input, which is quantized once. To save transfers, they become one wide product."""
    first, stored = next(iter(layers.items()))
    writer = Writer(first.node)
    given = _channels_last(writer, first) if first.kind == "frames" else first.input
    smoothed = divided(writer, given, stored, layers)
    quantized = quantize(writer, write_rotation(writer, smoothed) if stored.rotated else smoothed)
    if first.kind == "frames":
        quantized = quantized._replace(integers=_windows(writer, quantized.integers, first))
    as_one = target.meets(forms.FEW_TRANSFERS) or concatenation_of(layers)
    for group in [layers] if as_one else [{layer: own} for layer, own in layers.items()]:
        writer = Writer(next(iter(group)).node)
        replace_outputs(writer, group, _product(writer, quantized, group, target))


def _product(
    writer: Writer, quantized: Quantized, layers: Mapping[Layer, Stored], target: Target
) -> ir.Value:
    integers, scale, zero, peaks = quantized
    weights = [
        writer.Transpose(it.integers, perm=[1, 0]) if it.by_row else it.integers for it in layers.values()
    ]
    weight = writer.Concat(*weights, axis=1) if len(weights) > 1 else weights[0]
    scales, bias = np.concatenate([it.scales.ravel() for it in layers.values()]), joined_bias(layers)
    if target.meets(forms.QDQ):
        weight = writer.DequantizeLinear(weight, scales, np.zeros(len(scales), np.int8), axis=1)
        result = writer.MatMul(writer.DequantizeLinear(integers, scale, zero), weight)
    elif scale.is_initializer() and target.meets(forms.FUSED_PRODUCT):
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


def dynamically(writer: Writer, given: ir.Value) -> Quantized:
    return Quantized(*writer.DynamicQuantizeLinear(given, _outputs=3))


def statically(calibrated: Activations, stored: Stored) -> Quantize:
    divisors = 1 if stored.divisors is None else stored.divisors
    low, high = min((calibrated.low / divisors).min(), 0), max((calibrated.high / divisors).max(), 0)
    return partial(_on_grid, *uint8_grid(float(low), float(high)))


def per_token(writer: Writer, given: ir.Value) -> Quantized:
    """Each token is divided by its largest size, which brings it between -1 and 1."""
    if writer.graph.opset_imports[""] < 18:  # From then on, the axes are an input.
        high, low = writer.ReduceMax(given, axes=[-1]), writer.ReduceMin(given, axes=[-1])
    else:
        high, low = writer.ReduceMax(given, [-1]), writer.ReduceMin(given, [-1])
    peaks = writer.Max(high, writer.Neg(low), SMALLEST_PEAK)
    scaled = writer.Mul(given, writer.Reciprocal(peaks))
    return _on_grid(np.float32(1 / 127), np.uint8(128), writer, scaled)._replace(peaks=peaks)


def _on_grid(step: np.float32, zero_point: np.uint8, writer: Writer, given: ir.Value) -> Quantized:
    scale, zero = writer.constant(step), writer.constant(zero_point)
    return Quantized(writer.QuantizeLinear(given, scale, zero), scale, zero)


def _channels_last(writer: Writer, layer: Layer) -> ir.Value:
    """The padded input as [batch, frames, channels]. ONNX Runtime cancels transposes between layers."""
    before, after = layer.node.attributes.get_ints("pads", [0, 0])
    frames = writer.Transpose(layer.input, perm=[0, 2, 1])
    return writer.Pad(frames, [0, before, 0, 0, after, 0]) if before or after else frames


def _windows(writer: Writer, frames: ir.Value, layer: Layer) -> ir.Value:
    width, (stride,) = layer.shape[2], layer.node.attributes.get_ints("strides", [1])
    starts = writer.Range(0, writer.Sub(writer.Gather(writer.Shape(frames), 1), width - 1), stride)
    places = writer.Add(writer.Unsqueeze(starts, [1]), np.arange(width))
    return writer.Reshape(writer.Gather(frames, places, axis=1), [0, 0, layer.features[1]])
