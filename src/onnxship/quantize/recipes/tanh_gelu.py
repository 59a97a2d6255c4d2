"""GELU by its tanh approximation, which is faster than erf on WASM.

The two differ by less than 0.0005, far less than a step of the 8-bit activations around them.
"""

import math
from typing import Any

import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB


def approximate_gelu(model: ir.Model) -> None:
    from onnxscript.rewriter import RewritePass, RewriteRule

    RewritePass([RewriteRule(exact, _by_tanh, _is_fp32) for exact in (_operator, _formula)])(model)


def _operator(op: Any, x: Any) -> Any:
    """From opset 20 on."""
    return op.Gelu(x)


def _formula(op: Any, x: Any) -> Any:
    """In the order that `ReorderGelu` gives it."""
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, math.sqrt(2))), 1)), 0.5)


def _is_fp32(context: Any, x: ir.Value) -> bool:
    return x.dtype == ir.DataType.FLOAT


def _by_tanh(op: Any, x: ir.Value) -> ir.Value:
    return op.FastGelu(x, _domain=CONTRIB)
