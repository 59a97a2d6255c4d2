"""The traced graphs. They depend on the checkpoint, the opset and the shapes, and not on the rows."""

from functools import partial
from pathlib import Path

from onnxship.checkpoint.changes import check_unchanged
from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.machine import thread_count
from onnxship.core.store import Entry, cached, share
from onnxship.core.tensors import Tensors
from onnxship.export.axes import Axes
from onnxship.export.conversion import convert, fault_of
from onnxship.export.network import Exportable, Network
from onnxship.export.record import Export, ExportSettings
from onnxship.gate.cases import Cases, read_case
from onnxship.runtimes.onnx_runtime import OnnxRuntime

NOT_FOR_TRACING = {"columns", "max_samples", "seed", "share_rows", "batch_shape", "target"}


class Trace(Entry):
    exporter: str


def trace(
    model: Exportable,
    network: Network,
    axes: Axes,
    checkpoint: Checkpoint,
    settings: ExportSettings,
    folder: Path,
) -> str:
    """Put the network's graph into the export's `folder`, and give the name of the route that made it."""
    cases, runner = Export.cases_in(folder, network.name), OnnxRuntime(thread_count(settings.threads))
    example = network.example or _telling_sample(cases, axes)
    probed = partial(fault_of, model=model, name=network.name, cases=cases, runner=runner)
    is_new = False

    def build(entry: Path) -> Trace:
        nonlocal is_new
        is_new = True
        exporter = convert(
            network, example, axes, Export.graph_in(entry, network.name), settings.opset, probed
        )
        check_unchanged(checkpoint)
        return Trace(exporter=exporter)

    shapes = {
        name: [array.dtype.name, *(axes[name].get(axis, size) for axis, size in enumerate(array.shape))]
        for name, array in example.items()
    }
    interface = [network.name, list(shapes.items()), network.outputs, axes]
    inputs = [checkpoint.model_digest, settings.model_dump(exclude=NOT_FOR_TRACING), interface]
    traced = cached(Trace, inputs, build, force=settings.force, quiet=True)
    if not is_new:
        progress.report("probing the graph that was traced before")
        if probed(Export.graph_in(traced.folder, network.name)):  # These rows show what the others did not.
            traced = cached(Trace, inputs, build, force=True)
    share(traced.folder / "graphs", folder / "graphs")
    return traced.exporter


def _telling_sample(cases: Cases, axes: Axes) -> Tensors:
    """The best sample to trace. A tracer fixes an axis of size 1, and confuses two axes of the same size."""

    def clarity(inputs: Tensors) -> tuple[int, ...]:
        sizes = {label: inputs[name].shape[axis] for name in inputs for axis, label in axes[name].items()}
        return sum(size > 1 for size in sizes.values()), len(set(sizes.values())), -sum(sizes.values())

    return max((read_case(path).inputs for path in cases.paths("tuning", "held-out")), key=clarity)
