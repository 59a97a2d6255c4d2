"""Trying the export routes until one gives a graph that is right on shapes it was not traced with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx_ir as ir
from torch import nn

from onnxship.core import progress
from onnxship.core.errors import ExportFailed, tolerated
from onnxship.core.graph_files import is_large, save_graph
from onnxship.core.tensors import Tensors
from onnxship.export.axes import Axes
from onnxship.export.network import Exportable, Network
from onnxship.export.paging import page_out
from onnxship.export.routes import explain_failure, routes_for
from onnxship.gate.cases import Cases
from onnxship.gate.judge import probe
from onnxship.runtimes.runner import Runner


def convert(
    network: Network,
    example: Tensors,
    axes: Axes,
    path: Path,
    opset: int,
    fault: Callable[[Path], str | None],
) -> str:
    """Write a graph without a `fault` to `path`, and give the name of the route that made it."""
    path.parent.mkdir(exist_ok=True)
    failures = []
    for name, route in routes_for(opset).items():
        progress.report(f"tracing with {name}")
        with tolerated(f"The {name} route") as outcome:
            with TemporaryDirectory(dir=path.parent) as scratch, _plain_attention(network.module):
                graph = route(network, example, axes, opset, Path(scratch))
                _check_opset(graph, opset)
                NameAxes(axes)(graph)
                save_graph(graph, path, sidecar=True)
                page_out(network.module, graph, path)
            del graph
            problem = fault(path)
        if outcome.error:
            problem = explain_failure(outcome.error)
        if problem is None:
            return name
        failures.append(f"\n  {name}: {problem}")
    traced = ", ".join(f"{name} {list(array.shape)}" for name, array in example.items())
    raise ExportFailed(
        f"No exporter gave a graph of '{network.name}' that answers as PyTorch does (traced with {traced})."
        f"{''.join(failures)}\nIf a shape is named, the model turns a size into a Python number or "
        "branches on it: rewrite that with tensor operations. "
        "If an operator is named, replace it or try another --opset."
    )


def fault_of(path: Path, model: Exportable, name: str, cases: Cases, runner: Runner) -> str | None:
    """What is wrong with the graph on shapes that were not traced. PyTorch stands in for any other graph."""
    session = runner.open(path, brief=model.pipeline.single_call or is_large(path))
    return probe(model.pipeline.answering(name, session, model.network), cases).reason


def _check_opset(model: ir.Model, opset: int) -> None:
    """When torch fails to convert a graph to an older opset, it only logs that."""
    if (written := model.opset_imports[""]) != opset:
        raise ValueError(f"it wrote opset {written}, not {opset}")


@contextmanager
def _plain_attention(module: nn.Module) -> Iterator[None]:
    """Eager attention exports as the few operators that the fusions look for, without guards against NaN."""
    model: Any = next((part for part in module.modules() if hasattr(part, "set_attn_implementation")), None)
    if model is None:
        yield
        return
    # A backbone may have another implementation than the model around it.
    configs = {"": model.config} | {key: getattr(model.config, key) for key in model.config.sub_configs}
    before = {key: config._attn_implementation for key, config in configs.items() if config is not None}
    with suppress(ValueError):
        model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(before)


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
