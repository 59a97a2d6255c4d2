"""Write GELU in the order that ONNX Runtime recognises, and fuses when it loads the file."""

from __future__ import annotations

import onnx_ir as ir

from onnxship.core.graph_editing import constant_of, producer_of


class ReorderGelu(ir.passes.InPlacePass):
    """`x * (0.5 * (erf + 1))`, as torch writes it, becomes `(x * (erf + 1)) * 0.5`."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = False
        for outer in (node for node in model.graph if node.op_type == "Mul"):
            x, halved = outer.inputs
            inner = producer_of(halved, "Mul")
            if not (inner and len(inner.outputs[0].uses()) == 1 and _scales_erf_of(inner, x)):
                continue
            half = inner.inputs[0]
            inner.replace_input_with(0, x)
            outer.replace_input_with(0, halved)
            outer.replace_input_with(1, half)
            modified = True
        return ir.passes.PassResult(model, modified)


def _scales_erf_of(node: ir.Node, x: ir.Value | None) -> bool:
    factor, value = constant_of(node.inputs[0]), node.inputs[1]
    for operator in ("Add", "Erf", "Div"):
        if (producer := producer_of(value, operator)) is None:
            return False
        value = producer.inputs[0]
    return value is x and factor is not None and factor.size == 1 and not node.outputs[0].is_graph_output()
