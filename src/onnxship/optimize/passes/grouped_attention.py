"""Grouped-query attention: stack the query heads that share a KV head, instead of repeating the KV cache.

The repeated keys and values would be written anew for every token, and grow with the text.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import ANY_VALUE, OrValue, RewriteRuleClassBase

from onnxship.core.graph_editing import KEYS_TRANSPOSED, fixed_size


class StackQueryHeads(RewriteRuleClassBase):
    """Matches both of attention's products: queries with keys, and attention weights with values."""

    def pattern(self, op: Any, left: Any, cache: Any) -> Any:
        copies = op.Expand(op.Unsqueeze(cache, [2]), ANY_VALUE)
        repeated = op.Reshape(copies, ANY_VALUE, _outputs=["repeated"])
        keys = op.Transpose(repeated, perm=KEYS_TRANSPOSED)
        return op.MatMul(left, OrValue([repeated, keys], tag_var="is_keys"))

    def check(self, op: Any, left: ir.Value, cache: ir.Value, repeated: ir.Value, **_: Any) -> Any:
        is_cache, heads = cache.is_graph_output(), fixed_size(left, 1)
        return is_cache and heads and fixed_size(cache, 1) and heads == fixed_size(repeated, 1)

    def rewrite(self, op: Any, left: ir.Value, cache: ir.Value, is_keys: bool, **_: Any) -> ir.Value:
        stacked = op.Reshape(left, op.Constant(value_ints=[0, fixed_size(cache, 1), -1, 0]))
        product = op.MatMul(stacked, op.Transpose(cache, perm=KEYS_TRANSPOSED) if is_keys else cache)
        return op.Reshape(product, op.Constant(value_ints=[0, fixed_size(left, 1), -1, 0]))
