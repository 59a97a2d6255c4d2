"""One operator for a residual sum and the RMS norm behind it.

ONNX Runtime fuses the two by itself only where nothing else reads the sum, which in a decoder is never so.
onnxscript's fusion does not match the norm as `DivideByRoot` leaves it.
"""

from typing import Any

import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB, Writer, array_of, constant_of, has_rank, replace_value
from onnxship.optimize.passes.exact_pass import UNDERRATED, ExactPass
from onnxship.runtimes.target import Needs, Trait


class FuseResidualNorms(ExactPass):
    name = "fused residual norms"
    needs = Needs(operators=("SkipSimplifiedLayerNormalization",), traits=(Trait.RUNTIME_DECODES,))
    least_speedup = UNDERRATED

    def apply(self, model: ir.Model) -> bool:
        from onnxscript.rewriter.pattern import Pattern

        norm, modified = Pattern(_pattern, _fits), False
        for node in [node for node in model.graph if node.op_type == "Mul"]:
            if found := norm.match(model, model.graph, node, check_nodes_are_removable=False):
                total, gain, epsilon = (found.bindings[name] for name in ("total", "gain", "epsilon"))
                add = total.producer()
                normalised, _, _, fused = Writer(add).SkipSimplifiedLayerNormalization(
                    *add.inputs, gain, epsilon=array_of(epsilon).item(), _domain=CONTRIB, _outputs=4
                )
                replace_value(total, fused)
                replace_value(node.outputs[0], normalised)
                modified = True
        return modified


def _pattern(op: Any, left: Any, right: Any, gain: Any, epsilon: Any) -> Any:
    total = op.Add(left, right, _outputs=["total"])
    unit = op.Div(total, op.Sqrt(op.Add(op.ReduceMean(op.Pow(total, 2.0), [-1]), epsilon)))
    return op.Mul(gain, unit)


def _fits(op: Any, left: ir.Value, right: ir.Value, gain: ir.Value, epsilon: ir.Value, **_: Any) -> bool:
    by_token = has_rank(left, 3) and left.shape == right.shape
    return by_token and gain.is_initializer() and constant_of(epsilon) is not None
