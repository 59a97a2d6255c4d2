"""Give each part of a product that is cut up at once a weight of its own.

Some models compute queries, keys and values, or both sides of a gate, in one product. Cutting its output
copies all of it, and hides from later passes which features go where.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import (
    Writer,
    array_of,
    has_rank,
    inputs_of,
    integers_of,
    only_reader,
    replace_value,
)
from onnxship.core.tensors import is_cache


def separate_weights(graph: ir.Graph) -> None:
    """A decoder keeps its wide products: on one token, launching a product costs more than the copy."""
    if any(is_cache(str(value.name)) for value in graph.inputs):
        return
    for product in [node for node in graph if node.op_type == "MatMul" and has_rank(node.outputs[0], 3)]:
        given, weight = inputs_of(product)
        adding = only_reader(product.outputs[0], "Add")
        bias = next((it for it in inputs_of(adding) if it.is_initializer()), None) if adding else None
        whole = (adding if adding and bias else product).outputs[0]
        if not weight.is_initializer() or not has_rank(weight, 2) or not (parts := _parts(whole)):
            continue
        if bias and not (bias.shape and weight.shape and bias.shape[:] == weight.shape[1:]):
            continue
        widths = [math.prod(ir.Shape(part.shape[2:]).numpy()) for part in parts if part.shape]
        for part, width, edges in zip(parts, widths, pairwise([0, *accumulate(widths)]), strict=True):
            writer = Writer(product)
            own = writer.MatMul(given, _columns(weight, *edges))
            steps = [own, writer.Add(own, _columns(bias, *edges))] if bias else [own]
            assert part.shape is not None
            for step in steps:
                step.type, step.shape = part.type, ir.Shape([*part.shape[:2], width])
            by_head = has_rank(part, 4)
            replace_value(part, writer.Reshape(steps[-1], [0, 0, *part.shape[2:]]) if by_head else steps[-1])


def _parts(whole: ir.Value) -> Sequence[ir.Value]:
    """The values into which its features are cut, in their order. Empty if anything else reads it."""
    parts: list[ir.Value | None] = []
    if (split := only_reader(whole, "Split")) and split.attributes.get_int("axis", 0) in (-1, 2):
        parts = list(split.outputs)
    elif (stacking := only_reader(whole, "Reshape")) and (shape := stacking.outputs[0].shape) and whole.shape:
        picks = dict(map(_unstacked, stacking.successors()))
        count = shape[2] if len(shape) == 5 and shape[:2] == whole.shape[:2] else None
        if count == len(stacking.successors()) and not stacking.outputs[0].is_graph_output():
            parts = [picks.get(number) for number in range(len(picks))] if len(picks) == count else []
    known = [it for it in parts if it and it.shape and all(isinstance(size, int) for size in it.shape[2:])]
    return known if len(known) == len(parts) else []


def _unstacked(node: ir.Node) -> tuple[int | None, ir.Value | None]:
    """Which of [batch, tokens, parts, heads, features] it takes, as `unbind` does, and that part."""
    squeeze = only_reader(node.outputs[0], "Squeeze") if node.op_type == "Slice" else None
    if squeeze and integers_of(squeeze.inputs[-1]) in ([2], [-3]):
        match [integers_of(bound) for bound in node.inputs[1:]]:
            case [[start], [_], [2 | -3]]:
                return start, squeeze.outputs[0]
    return None, None


def _columns(weight: ir.Value, start: int, end: int) -> ir.TensorProtocol:
    """They are copied only when the graph is saved."""
    assert weight.shape is not None and weight.dtype is not None
    shape, cut = ir.Shape([*weight.shape[:-1], end - start]), partial(_cut, weight, start, end)
    return ir.LazyTensor(cut, weight.dtype, shape, name=f"{weight.name}.columns{start}_{end}")


def _cut(weight: ir.Value, start: int, end: int) -> ir.TensorProtocol:
    return ir.tensor(np.ascontiguousarray(array_of(weight)[..., start:end]))
