"""ONNX Runtime's operator for rotary position embeddings, in place of seven small ones.

When decoding one token at a time, launching the seven takes longer than their arithmetic. onnxscript's own
fusion needs one way of computing the angles, and builds a table of all positions so far for each token.
"""

from typing import Any

import onnx_ir as ir

from onnxship.core.graph_editing import (
    CONTRIB,
    HEADS_SWAPPED,
    Writer,
    integers_of,
    replace_value,
    swaps_heads,
)
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.optimize.passes.round_trips import drop_round_trips
from onnxship.runtimes.target import Needs


class FuseRotation(ExactPass):
    """`x * cos + concat(-x[half:], x[:half]) * sin` on [batch, heads, tokens, features]."""

    name = "fused rotation"
    needs = Needs(operators=("RotaryEmbedding",))

    def apply(self, model: ir.Model) -> bool:
        from onnxscript.rewriter.pattern import Pattern

        tables: dict[tuple[ir.Value, ir.Value], tuple[ir.Value, ...]] = {}
        rotation = Pattern(_pattern, _is_rotation)
        for node in [node for node in model.graph if node.op_type == "Add"]:
            if found := rotation.match(model, model.graph, node, check_nodes_are_removable=False):
                writer, (x, cos, sin) = Writer(node), (found.bindings[name] for name in ("x", "cos", "sin"))
                if (cos, sin) not in tables:
                    tables[cos, sin] = _tables(writer, x, cos, sin, half=x.shape[3] // 2)
                replace_value(node.outputs[0], _rotated(writer, x, tables[cos, sin], node))
        drop_round_trips(model.graph)
        return bool(tables)


def _rotated(writer: Writer, x: ir.Value, tables: tuple[ir.Value, ...], old: ir.Node) -> ir.Value:
    """Fused attention takes [batch, tokens, features]. Rotating in that layout saves two transposes."""
    assert x.shape is not None
    readers = [node for node in old.successors() if node.op_type != "Shape"]
    if not (readers and all(map(swaps_heads, [x.producer(), *readers]))):
        return writer.RotaryEmbedding(x, *tables, _domain=CONTRIB)
    flat = writer.Reshape(writer.Transpose(x, perm=HEADS_SWAPPED), [0, 0, -1])
    by_head = writer.Reshape(writer.RotaryEmbedding(flat, *tables, _domain=CONTRIB), [0, 0, -1, x.shape[3]])
    return writer.Transpose(by_head, perm=HEADS_SWAPPED)


def _pattern(op: Any, x: Any, cos: Any, sin: Any) -> Any:
    low, high = (op.Slice(x, _allow_other_inputs=True, _outputs=[name]) for name in ("low", "high"))
    return op.Add(op.Mul(x, cos), op.Mul(op.Concat(op.Neg(high), low), sin))


def _is_rotation(op: Any, x: ir.Value, cos: ir.Value, sin: ir.Value, low: ir.Value, high: ir.Value) -> bool:
    width = x.shape[3] if x.shape is not None and len(x.shape) == 4 else None
    if not isinstance(width, int) or not all(_is_shared_by_heads(angles, width) for angles in (cos, sin)):
        return False
    return _features(low, width) == (0, width // 2) and _features(high, width) == (width // 2, width)


def _is_shared_by_heads(angles: ir.Value, width: int) -> bool:
    return angles.shape is not None and len(angles.shape) == 4 and angles.shape[1::2] == (1, width)


def _features(part: ir.Value, width: int) -> tuple[int, int] | None:
    """The range of the last axis that a Slice's output holds."""
    node = part.producer()
    assert node is not None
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
    # Asking `x` for its shape would keep its transpose alive.
    swap = x.producer()
    sized, axes = (swap.inputs[0], [0, 1]) if swap and swaps_heads(swap) else (x, [0, 2])
    own, whole = writer.Gather(writer.Shape(cos), [0, 2]), writer.Gather(writer.Shape(sized), axes)
    return writer.Expand(writer.Reshape(rows, own), whole), cos_rows, sin_rows
