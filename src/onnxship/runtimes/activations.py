"""Running a graph to see the values inside it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from onnxship.core import progress
from onnxship.core.graph_editing import Writer
from onnxship.core.manifest import Figure
from onnxship.core.tensors import Tensors
from onnxship.gate.cases import read_case
from onnxship.runtimes.onnx_runtime import Session


def watch(
    source: Path,
    names: Iterable[str],
    cases: Sequence[Path],
    threads: int,
    summary: Callable[[Writer, ir.Value], ir.Value] = lambda writer, value: writer.Identity(value),
) -> Iterator[Tensors]:
    """For each case, the values with these names, or the `summary` that the graph makes of each."""
    model = ir.load(source)
    graph, values = model.graph, ir.convenience.create_value_mapping(model.graph)
    graph.append(end := ir.node("Identity", [graph.outputs[0]]))
    if not (watched := {f"watched/{name}": name for name in names}):
        return
    graph.outputs.clear()
    for output, name in watched.items():
        graph.outputs.append(result := summary(Writer(end), values[name]))
        result.name, result.dtype = output, ir.DataType.FLOAT
    RemoveUnusedNodesPass()(model)  # What follows the last of them need not run.
    # Beside the source, which may name its weights by a relative path.
    with NamedTemporaryFile(dir=source.parent, suffix=".onnx") as file:
        ir.save(model, file.name)
        session = Session(Path(file.name), threads, brief=True)
    for path in progress.track(cases, "watching the activations"):
        outputs = session(read_case(path).inputs)
        yield {name: outputs[output] for output, name in watched.items()}


def largest_values(source: Path, dtype: ir.DataType, cases: Sequence[Path], threads: int) -> dict[str, float]:
    graph = ir.load(source).graph
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    peaks = {str(value.name): 0.0 for value in values if value.dtype == dtype and value.name}

    def peak(writer: Writer, value: ir.Value) -> ir.Value:
        return writer.ReduceMax(writer.Abs(writer.to_float(value)), keepdims=0)

    for seen in watch(source, list(peaks), cases, threads, peak):
        for name, value in seen.items():
            peaks[name] = max(peaks[name], float(np.nan_to_num(value, nan=np.inf)))
    return peaks


def range_figure(file: Path, cases: Sequence[Path], threads: int) -> Figure:
    """The largest fp16 activation on `cases`, as a share of what fp16 holds."""
    peaks = largest_values(file, ir.DataType.FLOAT16, cases, threads)
    share = min(max(peaks.values(), default=0) / float(np.finfo(np.float16).max), 1e9)
    figure = Figure(name="fp16_range", output="activations", value=share, count=len(cases), unit="batches")
    figure.at_most = 1.0
    return figure
