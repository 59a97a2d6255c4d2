"""The graph's inputs and outputs, as a consumer should see them."""

from __future__ import annotations

import onnx_ir as ir

from onnxship.export.axes import Axes


class NameAxes(ir.passes.InPlacePass):
    """Replace the exporter's symbols, such as `s72`, by readable names."""

    def __init__(self, axes: Axes) -> None:
        super().__init__()
        self._axes = axes

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        renamed: dict[str | None, str] = {}
        for value in (*model.graph.inputs, *model.graph.outputs):
            if value.shape is not None:
                sizes = list(value.shape)
                for axis, name in self._axes.get(str(value.name), {}).items():
                    if isinstance(symbol := sizes[axis], ir.SymbolicDim) and symbol.value:
                        renamed.setdefault(symbol.value, name)
                    sizes[axis] = ir.SymbolicDim(name)
                value.shape = ir.Shape(sizes)
        for node in model.graph.all_nodes():
            for value in node.outputs:
                if value.shape is not None:
                    value.shape = ir.Shape(
                        [
                            size if isinstance(size, int) else renamed.get(size.value, size)
                            for size in value.shape
                        ]
                    )
        return ir.passes.PassResult(model, modified=True)


class RemoveUnusedInputs(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        unused = [value for value in model.graph.inputs if not value.uses() and not value.is_graph_output()]
        for value in unused:
            model.graph.inputs.remove(value)
        return ir.passes.PassResult(model, modified=bool(unused))
