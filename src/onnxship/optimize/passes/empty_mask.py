"""Drop an attention mask that hides nothing.

For a model that is given no mask, transformers builds one from `position >= 0`. Adding its zeros costs a pass
over all the scores, and keeps ONNX Runtime from its flash attention.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import ANY_VALUE, RewriteRuleClassBase

from onnxship.optimize.passes.masks import counts_positions


class DropEmptyMask(RewriteRuleClassBase):
    def pattern(self, op: Any, scores: Any, positions: Any) -> Any:
        allowed = op.Expand(op.GreaterOrEqual(positions, 0), ANY_VALUE)
        return op.Add(scores, op.Where(allowed, 0.0, ANY_VALUE), _outputs=["masked"])

    def check(self, op: Any, scores: ir.Value, positions: ir.Value | None, masked: ir.Value) -> Any:
        return counts_positions(positions) and scores.shape is not None and scores.shape == masked.shape

    def rewrite(self, op: Any, scores: ir.Value, **_: Any) -> ir.Value:
        return op.Identity(scores)
