"""ONNX Runtime's operator for rotary position embeddings, in place of seven small ones.

When decoding one token at a time, launching the seven takes longer than their arithmetic.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB, Writer, integers_of, producer_of, replace_value, tidy


class FuseRotation(ir.passes.InPlacePass):
    """`x * cos + concat(-x[half:], x[:half]) * sin` on [batch, heads, tokens, features]."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        tables: dict[tuple[ir.Value, ir.Value], tuple[ir.Value, ...]] = {}
        for node in [node for node in model.graph if node.op_type == "Add"]:
            if found := _rotation(node):
                (x, cos, sin, half), writer = found, Writer(node)
                if (cos, sin) not in tables:
                    tables[cos, sin] = _tables(writer, x, cos, sin, half)
                replace_value(node.outputs[0], writer.RotaryEmbedding(x, *tables[cos, sin], _domain=CONTRIB))
        if tables:
            tidy(model)
        return ir.passes.PassResult(model, modified=bool(tables))


def _rotation(add: ir.Node) -> tuple[ir.Value, ir.Value, ir.Value, int] | None:
    straight, turned = (producer_of(value, "Mul") for value in add.inputs)
    swap = turned and producer_of(turned.inputs[0], "Concat")
    if not (straight and turned and swap and len(swap.inputs) == 2):
        return None
    (x, cos), sin, negation = straight.inputs, turned.inputs[1], producer_of(swap.inputs[0], "Neg")
    if not (x and cos and sin and negation and x.shape and len(x.shape) == 4):
        return None
    width = x.shape[3]
    if not isinstance(width, int) or not all(_is_shared_by_heads(angles, width) for angles in (cos, sin)):
        return None
    half = width // 2
    halves = _features(swap.inputs[1], x, width), _features(negation.inputs[0], x, width)
    return (x, cos, sin, half) if halves == ((0, half), (half, width)) else None


def _is_shared_by_heads(angles: ir.Value, width: int) -> bool:
    return angles.shape is not None and len(angles.shape) == 4 and angles.shape[1::2] == (1, width)


def _features(value: ir.Value | None, x: ir.Value, width: int) -> tuple[int, int] | None:
    """The range of the last axis, if `value` is a slice of `x`."""
    node = producer_of(value, "Slice")
    if node is None or node.inputs[0] is not x:
        return None
    match [integers_of(bound) for bound in node.inputs[1:]]:
        case [[start], [end], [3 | -1]] | [[start], [end], [3 | -1], [1]]:
            return start, min(end, width)
    return None


def _tables(writer: Writer, x: ir.Value, cos: ir.Value, sin: ir.Value, half: int) -> tuple[ir.Value, ...]:
    """The position ids and the cos and sin tables for RotaryEmbedding, with one row for each token.

    The operator assumes the same angles for both halves of the features. If a model's differ, its answers
    change, and the optimize step drops this pass.
    """
    cos_rows, sin_rows = (
        writer.Flatten(writer.Slice(angles, [0], [half], [3]), axis=3) for angles in (cos, sin)
    )
    rows = writer.Range(0, writer.Gather(writer.Shape(cos_rows), 0), 1)
    own, whole = (writer.Gather(writer.Shape(value), [0, 2]) for value in (cos, x))
    return writer.Expand(writer.Reshape(rows, own), whole), cos_rows, sin_rows
