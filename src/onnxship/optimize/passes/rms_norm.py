"""Write an RMS norm with the division that ONNX Runtime recognises, and fuses when it loads the file."""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import ANY_VALUE, RewriteRuleClassBase


class DivideByRoot(RewriteRuleClassBase):
    """`x * (1 / sqrt(y))`, as torch writes `rsqrt`, becomes `x / sqrt(y)`."""

    def pattern(self, op: Any, x: Any) -> Any:
        return op.Mul(x, op.Reciprocal(op.Sqrt(ANY_VALUE, _outputs=["root"])))

    def rewrite(self, op: Any, x: ir.Value, root: ir.Value) -> ir.Value:
        return op.Div(x, root)
