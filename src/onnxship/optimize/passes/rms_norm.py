"""Write an RMS norm with the division that ONNX Runtime recognises, and fuses when it loads the file."""

from __future__ import annotations

import onnx_ir as ir

from onnxship.core.graph_editing import producer_of


class DivideByRoot(ir.passes.InPlacePass):
    """`x * (1 / sqrt(y))`, as torch writes `rsqrt`, becomes `x / sqrt(y)`."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = False
        for node in (node for node in model.graph if node.op_type == "Mul"):
            reciprocal = producer_of(node.inputs[1], "Reciprocal")
            if reciprocal and producer_of(root := reciprocal.inputs[0], "Sqrt"):
                node.op_type = "Div"
                node.replace_input_with(1, root)
                modified = True
        return ir.passes.PassResult(model, modified)
