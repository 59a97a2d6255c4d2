"""Drop the inputs that no node reads, so that a consumer need not feed them."""

from __future__ import annotations

import onnx_ir as ir


class RemoveUnusedInputs(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        unused = [value for value in model.graph.inputs if not value.uses() and not value.is_graph_output()]
        for value in unused:
            model.graph.inputs.remove(value)
        return ir.passes.PassResult(model, modified=bool(unused))
