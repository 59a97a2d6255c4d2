"""The graphs that the user's factory builds."""

from functools import partial
from pathlib import Path

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.tensors import Model, Models
from onnxship.export.factory.building import build_graphs, measure_of
from onnxship.export.factory.calls import Named
from onnxship.export.factory.networks import Networks
from onnxship.export.factory.pipeline import FactoryPipeline
from onnxship.export.network import Exportable, answer
from onnxship.export.record import Export, ExportSettings


def load(checkpoint: Checkpoint, settings: ExportSettings, folder: Path) -> Exportable:
    graphs = build_graphs(checkpoint.files)
    networks = Networks(graphs, partial(Export.cases_in, folder), settings)
    pipeline = FactoryPipeline(
        measures={name: measure_of(graph) for name, graph in graphs.items()},
        fed_by={name: graph.after for name, graph in graphs.items() if graph.after},
    )
    return Exportable(pipeline, list(networks), untested=lambda: networks.untested)


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    def load_graph(name: str) -> Model:
        module = Named(build_graphs(checkpoint.files)[name])
        return partial(answer, module, outputs=module.outputs)

    return load_graph
