"""Folding SmoothQuant's and AWQ's factors into the constants of earlier nodes, where they cost nothing.

A factor for each feature passes back through whatever is linear in that feature: attention's values, one side
of a gate, and the gathers that skip padding. It ends in a norm's weight or in a product's scales. It cannot
pass a GELU, nor enter a value that something else reads, such as the residual stream.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, array_of, constant_of, has_rank, inputs_of, integers_of
from onnxship.core.tensors import Array

FACTORS = ".factors"
"""How the names of such factors end."""
SCALED_BY = {
    "LayerNormalization": (1, 2),
    "SkipSimplifiedLayerNormalization": (2,),
    "MatMulIntegerToFloat": (3, 6),
}
"""The inputs of an operator that, multiplied by the factors, multiply its first output by them."""
VALUES, BIAS_AND_CACHE = 2, {3, 6, 7}
"""Their places among the inputs of MultiHeadAttention."""


class Fold(NamedTuple):
    node: ir.Node
    place: int
    factors: Array


def fold_factors(graph: ir.Graph) -> None:
    for node in [it for it in graph if it.op_type == "Mul" and str(inputs_of(it)[1].name).endswith(FACTORS)]:
        if folds := _folds(node, 0, array_of(inputs_of(node)[1])):
            for fold in folds:
                _multiply(*fold)
            node.outputs[0].replace_all_uses_with(inputs_of(node)[0], replace_graph_outputs=True)
            graph.remove(node, safe=True)


def _multiply(node: ir.Node, place: int, factors: Array) -> None:
    """Scales that are stored in fp16 are multiplied when the file is loaded."""
    writer, old = Writer(node), node.inputs[place]
    assert old is not None
    new = writer.Mul(old, factors) if constant_of(old) is None else writer.constant(array_of(old) * factors)
    node.replace_input_with(place, new)


def _folds(reader: ir.Node, place: int, factors: Array) -> list[Fold] | None:
    """The constants that would multiply this input by the factors, and change nothing else."""
    value = reader.inputs[place]
    assert value is not None
    if (constant := constant_of(value)) is not None:
        is_vector = constant.size == len(factors) and constant.shape.numpy()[-1:] == factors.shape
        return [Fold(reader, place, factors)] if is_vector else None
    node, readers = value.producer(), [it for it in value.consumers() if it.op_type != "Shape"]
    if node is None or value.is_graph_output() or readers != [reader] or reader.inputs.count(value) > 1:
        return None
    if node.op_type == "Split":
        return _folds(node, 0, whole) if (whole := _among_its_parts(value, factors)) is not None else None
    if value is not node.outputs[0]:
        return None
    if node.op_type == "Mul":
        return _folds(node, 1, factors) or _folds(node, 0, factors)
    if node.op_type == "MatMulNBits" and (flattening := inputs_of(node)[2].producer()):
        return [Fold(flattening, 0, factors[:, None])]
    parts = [_folds(node, it, factors) for it in _linear_in(node)]
    return [fold for part in parts for fold in part or ()] if parts and all(parts) else None


def _linear_in(node: ir.Node) -> list[int]:
    """The inputs that must all be multiplied. Empty if the node moves or mixes features."""
    given, axis = [place for place, it in enumerate(node.inputs) if it], node.attributes.get_int("axis")
    match node.op_type:
        case "Add" | "Sum":
            return given
        case "Gather" if not axis and (rows := inputs_of(node)[0].producer()) and rows.op_type == "Flatten":
            return [0]
        case "Flatten" if axis == 2 and has_rank(node.inputs[0], 3):
            return [0]
        case "MultiHeadAttention" if len(node.outputs) == 1 and BIAS_AND_CACHE.isdisjoint(given):
            return [VALUES] if has_rank(node.inputs[VALUES], 3) else []
    return [place for place in SCALED_BY.get(node.op_type, ()) if place in given and axis in (None, -1)]


def _among_its_parts(part: ir.Value, factors: Array) -> Array | None:
    """The factors for all that was split along the features, with ones for the other parts."""
    split = part.producer()
    assert split is not None
    sizes = integers_of(split.inputs[1]) if len(split.inputs) > 1 else None
    known = (it.shape[-1] for it in split.outputs if it.shape)
    widths = sizes or [width for width in known if isinstance(width, int)]
    last = {-1, len(part.shape) - 1 if part.shape else -1}
    if split.attributes.get_int("axis", 0) not in last or len(widths) != len(split.outputs):
        return None
    pieces = zip(split.outputs, widths, strict=True)
    return np.concatenate([factors if it is part else np.ones(width, np.float32) for it, width in pieces])
