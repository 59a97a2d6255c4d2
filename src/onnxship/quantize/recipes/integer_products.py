"""Matrix products in integers, with dynamic or static (calibrated) quantization of the activations.

ONNX Runtime fuses what is written here into one operator when it loads the file.
"""

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, replace_value
from onnxship.quantize.recipes.calibration import Activations
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.stored import Stored, corrected_bias

Quantized = tuple[ir.Value, ...]
"""The integers, their scale and their zero point."""


def uint8_grid(low: float, high: float) -> tuple[np.float32, np.uint8]:
    scale = np.float32((high - low) / 255) or np.float32(1)
    return scale, np.uint8(np.clip(round(-low / scale), 0, 255))


def write_product(
    layer: Layer, stored: Stored, calibrated: Activations | None, shared: dict[ir.Value, Quantized]
) -> None:
    """`shared` holds the inputs that other layers of the block have quantized already."""
    writer, end = Writer(layer.node), layer.end
    if layer.kind == "frames" or layer.input not in shared:
        given = _channels_last(writer, layer) if layer.kind == "frames" else layer.input
        shared[layer.input] = _quantized(writer, given, stored, calibrated)
    integers, scale, zero = shared[layer.input]
    if layer.kind == "frames":
        integers = _windows(writer, integers, layer)
    weight = writer.Transpose(stored.integers, perm=[1, 0]) if stored.by_row else stored.integers
    product = writer.to_float(writer.MatMulInteger(integers, weight, zero))
    result = writer.Mul(product, writer.Mul(scale, stored.scales.ravel()))
    if (bias := corrected_bias(layer, stored)) is not None:
        result = writer.Add(result, bias)
    replace_value(
        end.outputs[0], writer.Transpose(result, perm=[0, 2, 1]) if layer.kind == "frames" else result
    )


def _quantized(writer: Writer, given: ir.Value, stored: Stored, calibrated: Activations | None) -> Quantized:
    divisors = 1 if stored.divisors is None else stored.divisors
    if stored.divisors is not None:
        given = writer.Mul(given, 1 / stored.divisors)
    if calibrated is None:
        return tuple(writer.DynamicQuantizeLinear(given, _outputs=3))
    low, high = min((calibrated.low / divisors).min(), 0), max((calibrated.high / divisors).max(), 0)
    scale, zero = map(writer.constant, uint8_grid(float(low), float(high)))
    return writer.QuantizeLinear(given, scale, zero), scale, zero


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
