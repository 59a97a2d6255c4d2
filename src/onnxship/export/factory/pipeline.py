"""A factory's graphs after the export, with the user's metrics and the feeds between the graphs."""

from pathlib import Path
from typing import Self

from pydantic import PrivateAttr

from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export.factory.graph import Graph
from onnxship.gate.distance import WrongAnswer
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

    def chain_ends(self, graph: str) -> list[str]:
        return [end for end in self.fed_by if graph in self.chain_to(end)]

    def end_to_end(self, graph: str, models: Models) -> Model:
        from onnxship.export.factory.calls import Named

        chain = {name: models(name) for name in self.chain_to(graph)}

        def answer(inputs: Tensors) -> Tensors:
            """A case holds the user's samples for every graph of its chain, as `graph/input`."""
            sample: Tensors = {}
            outputs: Tensors = {}
            for name, model in chain.items():
                own, prefix = self._graphs[name], f"{name}/"
                sample |= {key.removeprefix(prefix): inputs[key] for key in inputs if key.startswith(prefix)}
                fed = Named(own).fed_inputs(own.feed, sample, outputs) if own.after else sample
                if fed is None:
                    raise WrongAnswer(f"the feed of '{name}' skips a sample that it keeps behind PyTorch")
                outputs = model(fed)
            return outputs

        return answer
