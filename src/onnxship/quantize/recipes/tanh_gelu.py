"""GELU by its tanh approximation (Hendrycks and Gimpel, 2016), which is faster than erf on WASM.

The two differ by less than 0.0005, far less than a step of the 8-bit activations around them.
"""

from typing import Any

import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB


def approximate_gelu(model: ir.Model) -> None:
    """It takes the operator of opset 20, and the formula in the order that `ReorderGelu` gives it."""
    from onnxscript.rewriter import RewritePass, RewriteRule
    from onnxscript.rewriter.ort_fusions.gelu import GeluErfFusion

    patterns = _operator, GeluErfFusion().pattern
    RewritePass([RewriteRule(exact, _by_tanh, _is_fp32) for exact in patterns])(model)


def _operator(op: Any, x: Any) -> Any:
    return op.Gelu(x)


def _is_fp32(context: Any, x: ir.Value) -> bool:
    return x.dtype == ir.DataType.FLOAT


def _by_tanh(op: Any, x: ir.Value) -> ir.Value:
    return op.FastGelu(x, _domain=CONTRIB)
