"""Write GELU in the order that ONNX Runtime recognises, and fuses when it loads the file."""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import ANY_VALUE, RewriteRuleClassBase

from onnxship.core.graph_editing import constant_of


class ReorderGelu(RewriteRuleClassBase):
    """`x * (0.5 * (erf + 1))`, as torch writes it, becomes `(x * (erf + 1)) * 0.5`."""

    def pattern(self, op: Any, x: Any, half: Any) -> Any:
        gate = op.Add(op.Erf(op.Div(x, ANY_VALUE)), ANY_VALUE, _outputs=["gate"])
        return op.Mul(x, op.Mul(half, gate))

    def check(self, op: Any, half: ir.Value, **_: Any) -> Any:
        factor = constant_of(half)
        return factor is not None and factor.size == 1

    def rewrite(self, op: Any, x: ir.Value, half: ir.Value, gate: ir.Value) -> ir.Value:
        gated = op.Mul(x, gate)
        gated.type, gated.shape = gate.type, gate.shape  # The row-wise passes and fp16 need both.
        return op.Mul(gated, half)
