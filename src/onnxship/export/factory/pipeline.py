"""What the steps after the export need of a factory: its metrics, and the feeds between its graphs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from onnxship.export.record import Export, ExportedGraph
from onnxship.gate.cases import Case, Model, Tensors
from onnxship.gate.measures import AnyMeasure, Outputs
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.export.factory.graph import Graph


class LiveCode:
    """It calls the factory, and so imports torch, only when a graph has metrics or a feed."""

    def __init__(self, exported: Export, settings: Settings) -> None:
        self._exported, self._settings = exported, settings

    def measure(self, graph: ExportedGraph) -> AnyMeasure:
        if not (isinstance(graph.measure, Outputs) and graph.measure.metrics):
            return graph.measure
        from onnxship.export.factory.calls import scorer

        return graph.measure.with_scorers(
            {metric.name: scorer(metric) for metric in self._graphs[graph.name].metrics}
        )

    def fed(self, name: str, earlier: Mapping[str, Model], case: Case) -> Tensors:
        """The inputs of the graph `name`, as the `earlier` models of its chain make them."""
        from onnxship.export.factory.calls import Named, fed_inputs

        graph, chain = self._graphs[name], [*reversed(self._exported.before(name)), name]
        sample = {
            key.partition("/")[2]: array
            for key, array in case.origin.items()
            if key.partition("/")[0] in chain
        }
        if graph.after is None:
            return sample
        outputs = earlier[graph.after](self.fed(graph.after, earlier, case))
        return fed_inputs(graph, Named(graph), sample, outputs)

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        from onnxship.export.factory.building import build_graphs

        return build_graphs(self._exported.checkpoint, self._settings)
