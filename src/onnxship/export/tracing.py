"""The traced graphs. They depend on the checkpoint, the opset and the shapes, and not on the rows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import checksum_of_graph, hash_value
from onnxship.core.machine import thread_count
from onnxship.core.store import cached, share
from onnxship.core.tensors import Tensors
from onnxship.export.axes import Axes
from onnxship.export.conversion import convert, fault_of
from onnxship.export.network import Exportable, Network
from onnxship.export.record import Export, ExportedGraph, ExportSettings, Trace
from onnxship.gate.cases import Cases, read_case
from onnxship.runtimes.onnx_runtime import OnnxRuntime


@dataclass(frozen=True)
class Tracer:
    model: Exportable
    checkpoint: Checkpoint
    settings: ExportSettings
    folder: Path
    """That of the export. It holds the cases already, and gets the graphs."""

    def graph(self, network: Network, axes: Axes) -> ExportedGraph:
        varying = [
            (name, label) for name in axes.keys() - set(network.outputs) for label in axes[name].values()
        ]
        if varying and self.settings.fixed_shapes:
            name, axis = min(varying)
            raise BadInput(
                f"--target {self.settings.target.name} takes fixed shapes, and the input {name} has the axis "
                f"'{axis}'. Give every sample the same shape and no axes, or choose another target."
            )
        path = Export.graph_in(self.folder, network.name)
        return ExportedGraph(
            name=network.name,
            exporter=network.write(path, self.settings.opset) or self._trace(network, axes),
            digest=checksum_of_graph(path),
            parameters=network.parameters,
            evidence=network.evidence,
            variants=network.variants,
            report=network.report,
            learned_scales=network.learned_scales,
        )

    def _trace(self, network: Network, axes: Axes) -> str:
        """Gives the name of the route that made the graph."""
        settings, name = self.settings, network.name
        cases, runner = Export.cases_in(self.folder, name), OnnxRuntime(thread_count(settings.threads))
        example = network.example or _telling_sample(cases, axes)
        fault = partial(fault_of, model=self.model, name=name, cases=cases, runner=runner)
        interface = hash_value([name, list(example), network.outputs, axes])

        def build(entry: Path) -> Trace:
            exporter = convert(network, example, axes, Export.graph_in(entry, name), settings.opset, fault)
            self.checkpoint.check_unchanged()
            return Trace(exporter=exporter, interface=interface)

        def fits_these_rows(stored: Trace) -> bool:
            progress.report("probing the graph that was traced before")
            return stored.interface == interface and not fault(Export.graph_in(stored.folder, name))

        inputs = settings.trace_key(self.checkpoint, [it.name for it in self.model.networks].index(name))
        traced = cached(Trace, inputs, build, force=settings.force, quiet=True, holds=fits_these_rows)
        share(traced.folder / "graphs", self.folder / "graphs")
        return traced.exporter


def _telling_sample(cases: Cases, axes: Axes) -> Tensors:
    """The best sample to trace. A tracer fixes an axis of size 1, and confuses two axes of the same size."""

    def clarity(inputs: Tensors) -> tuple[int, ...]:
        sizes = {label: inputs[name].shape[axis] for name in inputs for axis, label in axes[name].items()}
        return sum(size > 1 for size in sizes.values()), len(set(sizes.values())), -sum(sizes.values())

    return max((read_case(path).inputs for path in cases.paths("tuning", "held-out")), key=clarity)
