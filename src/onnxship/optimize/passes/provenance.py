"""Remove the stack traces, and with them the local paths, that exporters leave all over a graph."""

import onnx_ir as ir
from onnx_ir.passes import common


class RemoveProvenance(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        common.ClearMetadataAndDocStringPass()(model)
        for graph in model.graphs():
            made = (value for node in graph for value in node.outputs)
            for value in (*graph.inputs, *graph.initializers.values(), *made):
                value.metadata_props.clear()
        return ir.passes.PassResult(model, modified=True)
