"""Remove the stack traces, and with them the local paths, that exporters leave all over a graph."""

import onnx_ir as ir
from onnx_ir.passes import common


def remove_provenance(model: ir.Model) -> None:
    """onnx-ir's pass leaves those on the values."""
    common.ClearMetadataAndDocStringPass()(model)
    for graph in model.graphs():
        made = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *made):
            value.metadata_props.clear()
