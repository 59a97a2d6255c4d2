"""Drop the dummy encoder state with which a decoder is traced.

Models cannot reshape an empty tensor, so the trace projects one encoder state too many and cuts it off
again. If it stayed, every decoding step would read the cross-attention's key and value weights.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import ANY_VALUE, OrValue, RewriteRuleClassBase

from onnxship.core.graph_editing import HEADS_SWAPPED, constant_of
from onnxship.core.tensors import is_encoder_cache


class DropSpareState(RewriteRuleClassBase):
    """`split_heads(linear(concat(spare, states)))[:, :, 1:]` becomes `split_heads(linear(states))`."""

    def pattern(self, op: Any, states: Any, weight: Any, bias: Any) -> Any:
        product = op.MatMul(op.Concat(ANY_VALUE, states), weight)
        by_head = op.Reshape(OrValue([product, op.Add(product, bias)]), ANY_VALUE)
        transposed = op.Transpose(by_head, perm=HEADS_SWAPPED)
        return op.Slice(transposed, [1], _allow_other_inputs=True, _outputs=["present"])

    def check(self, op: Any, present: ir.Value, bias: ir.Value | None, **_: Any) -> Any:
        is_cache = present.is_graph_output() and is_encoder_cache(present.name)
        return is_cache and bool(present.shape) and (bias is None or constant_of(bias) is not None)

    def rewrite(
        self, op: Any, states: ir.Value, weight: ir.Value, bias: ir.Value | None, present: Any
    ) -> Any:
        product = op.MatMul(states, weight)
        projected = product if bias is None else op.Add(product, bias)
        by_head = op.Reshape(projected, op.Constant(value_ints=[0, 0, present.shape[1], present.shape[3]]))
        return op.Transpose(by_head, perm=HEADS_SWAPPED)
