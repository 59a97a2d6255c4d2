"""Run cross-attention on the KV cache and on the new encoder states separately, without joining them.

One of the two is always empty, and on every step joining them would cost as much as the attention.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import OrValue, RewriteRuleClassBase

from onnxship.core.graph_editing import END, KEYS_TRANSPOSED
from onnxship.core.tensors import is_encoder_cache


class SplitCrossAttention(RewriteRuleClassBase):
    """Matches both of attention's products: queries with keys, and attention weights with values."""

    def pattern(self, op: Any, left: Any, cached: Any, new: Any) -> Any:
        joined = op.Concat(cached, new)
        keys = op.Transpose(joined, perm=KEYS_TRANSPOSED)
        return op.MatMul(left, OrValue([joined, keys], tag_var="is_keys"))

    def check(self, op: Any, cached: ir.Value, **_: Any) -> Any:
        return is_encoder_cache(cached.name)

    def rewrite(self, op: Any, left: ir.Value, cached: ir.Value, new: ir.Value, is_keys: bool) -> ir.Value:
        if is_keys:
            scores = (op.MatMul(left, op.Transpose(keys, perm=KEYS_TRANSPOSED)) for keys in (cached, new))
            return op.Concat(*scores, axis=3)
        zero, two, three, end = (op.Constant(value_ints=[index]) for index in (0, 2, 3, END))
        edge = op.Slice(op.Shape(cached), two, three)
        earlier, later = op.Slice(left, zero, edge, three), op.Slice(left, edge, end, three)
        return op.Add(_weighted(op, earlier, cached), _weighted(op, later, new))


def _weighted(op: Any, weights: ir.Value, values: ir.Value) -> ir.Value:
    """Their product, and zeros if there are no values. Before 1.20, ONNX Runtime then leaves it unwritten."""
    product = op.MatMul(weights, values)
    has_values = op.Cast(op.Gather(op.Shape(values), op.Constant(value_int=2)), to=ir.DataType.BOOL)
    return op.Where(has_values, product, op.Constant(value_float=0.0))
