"""Layers that read one input: it is scaled once for all of them, and their products can be one wide one."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, replace_value
from onnxship.core.tensors import Array
from onnxship.quantize.recipes.folding import FACTORS
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.stored import Stored, corrected_bias


def divided(writer: Writer, given: ir.Value, stored: Stored) -> ir.Value:
    """By SmoothQuant's or AWQ's divisors. `fold_factors` later removes the node where it can."""
    if stored.divisors is None:
        return given
    return writer.Mul(given, ir.tensor(1 / stored.divisors, name=f"{stored.integers.name}{FACTORS}"))


def concatenation_of(layers: Collection[Layer]) -> ir.Node | None:
    """The node that only joins these layers' outputs in their order, as fused attention takes them."""
    outputs = [layer.end.outputs[0] for layer in layers]
    join, *others = {reader for output in outputs for reader in output.consumers()} or [None]
    joins = join and not others and join.op_type == "Concat" and join.attributes.get_int("axis") == -1
    return join if join and joins and list(join.inputs) == outputs else None


def joined_bias(layers: Mapping[Layer, Stored]) -> Array | None:
    biases = {layer: corrected_bias(layer, stored) for layer, stored in layers.items()}
    if all(bias is None for bias in biases.values()):
        return None
    whole = [np.broadcast_to(0 if it is None else it, layer.features[0]) for layer, it in biases.items()]
    return np.concatenate(whole).astype(np.float32)


def replace_outputs(writer: Writer, layers: Collection[Layer], result: ir.Value) -> None:
    """`result` has the features of all the layers, one after the other."""
    if join := concatenation_of(layers):
        replace_value(join.outputs[0], result)
        return
    widths = [layer.features[0] for layer in layers]
    parts = [result] if len(layers) == 1 else writer.Split(result, widths, axis=-1, _outputs=len(layers))
    for layer, part in zip(layers, parts, strict=True):
        output = writer.Transpose(part, perm=[0, 2, 1]) if layer.kind == "frames" else part
        replace_value(layer.end.outputs[0], output)
