"""The convolution that reads a waveform, as a matrix product on its windows, with its norm folded in.

Its output is the model's largest tensor, 6.5 MB for a second of sound in wav2vec2, so each pass over it
counts. The product gives it with the channels last, as a layer norm and the int8 layers behind it take it.

A norm over the whole clip needs each channel's mean and variance. For windows X and a channel's weights w,
those are mean(X) w and w' cov(X) w. So they come from the few columns of X, and scale w at run time.
"""

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import (
    Writer,
    array_of,
    constant_of,
    input_at,
    inputs_of,
    replace_value,
    write_windows,
)
from onnxship.core.tensors import Array
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.runtimes.target import Needs, Trait

# The windows are a copy of the waveform, as many times its size as they overlap.
MOST_OVERLAP = 4


class WaveformProduct(ExactPass):
    name = "waveform product"
    needs = Needs(traits=(Trait.CPU_KERNELS,), without=(Trait.WEBGPU,))  # WebGPU has no doubles.

    def apply(self, model: ir.Model) -> bool:
        convolutions = [node for node in model.graph if _reads_a_waveform(node)]
        for node in convolutions:
            _as_product(node)
        return bool(convolutions)


def _reads_a_waveform(node: ir.Node) -> bool:
    kernel, attributes = constant_of(input_at(node, 1)) if node.op_type == "Conv" else None, node.attributes
    if kernel is None or kernel.dtype != ir.DataType.FLOAT or len(kernel.shape) != 3:
        return False
    (_, channels, width), (stride,) = kernel.shape.numpy(), attributes.get_ints("strides", [1])
    is_plain = attributes.get_int("group", 1) == 1 and set(attributes.get_ints("dilations", [1])) == {1}
    unpadded = attributes.get_string("auto_pad", "NOTSET") == "NOTSET" and not any(
        attributes.get_ints("pads", [])
    )
    return channels == 1 and width <= MOST_OVERLAP * stride and is_plain and unpadded


def _as_product(convolution: ir.Node) -> None:
    waveform, kernel = inputs_of(convolution)[:2]
    (output,), (stride,) = convolution.outputs, convolution.attributes.get_ints("strides", [1])
    writer, weight, bias = Writer(convolution), array_of(kernel)[:, 0].T.copy(), input_at(convolution, 2)
    windows = write_windows(
        writer, writer.Transpose(waveform, perm=[0, 2, 1]), len(weight), stride, channels=1
    )
    if norm := _norm_over_time(output):
        # Taking the mean away takes the convolution's bias with it.
        result, output, bias = _normed_product(writer, windows, weight, norm), norm.outputs[0], norm.inputs[2]
    else:
        result = writer.MatMul(windows, weight)
    result = result if bias is None else writer.Add(result, bias)
    replace_value(output, writer.Transpose(result, perm=[0, 2, 1]))


def _norm_over_time(value: ir.Value) -> ir.Node | None:
    if len(value.uses()) != 1 or value.is_graph_output():
        return None
    (norm,) = value.consumers()
    is_fixed = all(it.is_initializer() for it in inputs_of(norm)[1:])
    return norm if norm.op_type == "InstanceNormalization" and is_fixed else None


def _normed_product(writer: Writer, windows: ir.Value, weight: Array, norm: ir.Node) -> ir.Value:
    """Neighbouring samples are nearly equal, so most of a variance cancels. That takes doubles."""
    count = writer.Gather(writer.Shape(windows), 1)
    exact = writer.Cast(windows, to=ir.DataType.DOUBLE)
    share = writer.Reciprocal(writer.Cast(count, to=ir.DataType.DOUBLE))
    centred = writer.Sub(exact, writer.Mul(writer.ReduceSum(exact, [1]), share))
    # ONNX Runtime would fuse a Transpose with a MatMul, into an operator that long had no doubles.
    covariance = writer.Mul(writer.Einsum(centred, centred, equation="btw,btv->bwv"), share)
    columns = writer.Cast(weight, to=ir.DataType.DOUBLE)
    variance = writer.to_float(writer.ReduceSum(writer.Mul(writer.MatMul(covariance, columns), columns), [1]))
    deviation = writer.Sqrt(writer.Add(variance, np.float32(norm.attributes.get_float("epsilon", 1e-5))))
    scaled = writer.Div(weight * array_of(inputs_of(norm)[1]), deviation)
    return writer.MatMul(writer.to_float(centred), scaled)
