"""A factory's graphs after the export, with the user's metrics and the feeds between the graphs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import PrivateAttr

from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export.factory.graph import Graph
from onnxship.gate.measures.outputs import Outputs
from onnxship.pipelines.pipeline import Pipeline
from onnxship.settings.records import UserFiles


class FactoryPipeline(Pipeline):
    """The factory is called, and so torch imported, only if a graph has metrics or is fed by another."""

    _graphs: dict[str, Graph] = PrivateAttr(default_factory=dict)

    def opened(self, files: UserFiles, companions: Path) -> Self:
        scored = {name: it for name, it in self.measures.items() if isinstance(it, Outputs) and it.metrics}
        if not (scored or self.fed_by):
            return self
        from onnxship.export.factory.building import build_graphs
        from onnxship.export.factory.calls import scorer

        opened = self.model_copy(deep=True)
        opened._graphs = build_graphs(files)
        for name, measure in scored.items():
            scorers = {metric.name: scorer(metric) for metric in opened._graphs[name].metrics}
            opened.measures[name] = measure.with_scorers(scorers)
        return opened

    def chains(self, graph: str) -> dict[str, Callable[[Models], Model]]:
        return {end: partial(self._end_to_end, end) for end in self.fed_by if graph in self._chain_to(end)}

    def _chain_to(self, end: str) -> list[str]:
        return [*self._chain_to(self.fed_by[end]), end] if end in self.fed_by else [end]

    def _end_to_end(self, end: str, models: Models) -> Model:
        from onnxship.export.factory.calls import Named, fed_inputs

        chain = {name: models(name) for name in self._chain_to(end)}

        def answer(inputs: Tensors) -> Tensors:
            """A case holds the user's samples for every graph of its chain, as `graph/input`."""
            sample: Tensors = {}
            outputs: Tensors = {}
            for name, model in chain.items():
                graph, prefix = self._graphs[name], f"{name}/"
                sample |= {key.removeprefix(prefix): inputs[key] for key in inputs if key.startswith(prefix)}
                outputs = model(fed_inputs(graph, Named(graph), sample, outputs) if graph.after else sample)
            return outputs

        return answer
