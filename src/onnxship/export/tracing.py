"""The traced graphs. They depend on the checkpoint, the opset and the shapes, and not on the rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import BadInput, tolerated
from onnxship.core.graph_files import save_graph, sidecar_of
from onnxship.core.hashing import checksum_of_graph, hash_value
from onnxship.core.machine import thread_count
from onnxship.core.store import cached, share
from onnxship.core.tensors import Tensors
from onnxship.export.difference import first_difference
from onnxship.export.faults import Fault, best_effort, fault_of, fault_on, refusal, refuse_state, whole_cause
from onnxship.export.network import Exportable, Network
from onnxship.export.places import place_of_failure
from onnxship.export.record import Axes, Export, ExportedGraph, ExportSettings, Trace
from onnxship.export.routes import Request, Route, routes_for
from onnxship.gate.cases import Cases, read_case
from onnxship.runtimes.onnx_runtime import Session

SMALLEST_TO_PAGE_OUT = 1 << 20


def trace(
    model: Exportable, name: str, axes: Axes, checkpoint: Checkpoint, settings: ExportSettings, folder: Path
) -> ExportedGraph:
    """Put one network's graph into the export's `folder`, which holds its cases already."""
    network, cases, path = model.network(name), Export.cases_in(folder, name), Export.graph_in(folder, name)
    if settings.fixed_shapes:
        _check_fixed(network, axes, settings.target.name)
    if not (exporter := network.write(path, settings.opset)):
        request = Request(network, network.example or _telling_sample(cases, axes), axes, settings.opset)
        fault = partial(fault_of, model=model, name=name, cases=cases, threads=thread_count(settings.threads))
        interface = hash_value([name, list(request.example), network.outputs, axes])

        def build(entry: Path) -> Trace:
            route = convert(request, Export.graph_in(entry, name), fault)
            checkpoint.check_unchanged()
            return Trace(exporter=route, interface=interface)

        def fits_these_rows(stored: Trace) -> bool:
            progress.report("probing the graph that was traced before")
            return stored.interface == interface and not fault(Export.graph_in(stored.folder, name))

        inputs = settings.trace_key(checkpoint, [it.name for it in model.networks].index(name))
        traced = cached(Trace, inputs, build, force=settings.force, quiet=True, holds=fits_these_rows)
        share(traced.folder / "graphs", path.parent)
        exporter = traced.exporter
    return ExportedGraph(
        name=name,
        exporter=exporter,
        digest=checksum_of_graph(path),
        parameters=network.parameters,
        evidence=network.evidence,
        variants=network.variants,
        report=network.report,
        learned_scales=network.learned_scales,
    )


def _check_fixed(network: Network, axes: Axes, target: str) -> None:
    varying = [(name, label) for name in axes.keys() - set(network.outputs) for label in axes[name].values()]
    if varying:
        name, axis = min(varying)
        raise BadInput(
            f"--target {target} takes fixed shapes, and the input {name} has the axis '{axis}'. "
            "Give every sample the same shape and no axes, or choose another target."
        )


def _telling_sample(cases: Cases, axes: Axes) -> Tensors:
    """The best sample to trace. A tracer fixes an axis of size 1, and confuses two axes of the same size."""

    def clarity(inputs: Tensors) -> tuple[int, ...]:
        sizes = {label: inputs[name].shape[axis] for name in inputs for axis, label in axes[name].items()}
        return sum(size > 1 for size in sizes.values()), len(set(sizes.values())), -sum(sizes.values())

    return max((read_case(path).inputs for path in cases.paths("tuning", "held-out")), key=clarity)


def convert(request: Request, path: Path, fault: Callable[[Path], Fault | None]) -> str:
    """Try the routes until one writes a graph without a `fault` to `path`, and give that route's name."""
    path.parent.mkdir(exist_ok=True)
    network, example, routes = request.network, request.example, routes_for(request.opset)
    faults: dict[str, Fault] = {}
    for name, route in routes.items():
        progress.report(f"tracing with {name}")
        with tolerated(f"The {name} route") as outcome:
            _write(route, request, path)
            if (found := fault(path)) is None:
                return name
            faults[name] = found
        if outcome.error:
            faults[name] = Fault(whole_cause(outcome.error))
            with best_effort("Looking for the place of the failure"):
                faults[name].place = place_of_failure(outcome.error, network.module, path)

    wrong_on = {name: found.inputs for name, found in faults.items() if found.inputs}
    refuse_state(network, example, next(iter(wrong_on.values()), example))

    # Code such as `if length % block: pad()` is skipped at some sizes, and then missing from the trace.
    # A trace at a size where it runs holds for all sizes, since padding by nothing does no harm.
    for name, inputs in wrong_on.items():
        progress.report(f"tracing with {name} at another size")
        with tolerated(f"The {name} route at another size"):
            _write(routes[name], replace(request, example=inputs), path)
            if not (fault(path) or fault_on(example, Session(path, 1, brief=True), network)):
                return name

    if wrong_on:
        progress.report("looking for the first difference")
        name, inputs = next(iter(wrong_on.items()))
        with best_effort("Looking for the first difference"), _plain_attention(network.module):
            _write(routes[name], request, path)
            if place := first_difference(network, path, inputs):
                faults[name].place = f"it first differs in {place}"
    raise refusal(network.name, example, faults)


def _write(route: Route, request: Request, path: Path) -> None:
    with TemporaryDirectory(dir=path.parent) as scratch, _plain_attention(request.network.module):
        graph = route(request, Path(scratch))
        # When torch fails to convert a graph to an older opset, it only logs that.
        if (written := graph.opset_imports[""]) != request.opset:
            raise ValueError(f"it wrote opset {written}, not {request.opset}")
        _name_axes(graph.graph, request.axes)
        save_graph(graph, path, sidecar=True)
        page_out(request.network.module, graph, path)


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


def _name_axes(graph: ir.Graph, axes: Axes) -> None:
    """Replace the exporter's symbols, such as `s72`, by readable names."""
    renamed: dict[str | None, str] = {}
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None:
            sizes = list(value.shape)
            for axis, name in axes.get(str(value.name), {}).items():
                if isinstance(symbol := sizes[axis], ir.SymbolicDim) and symbol.value:
                    renamed.setdefault(symbol.value, name)
                sizes[axis] = ir.SymbolicDim(name)
            value.shape = ir.Shape(sizes)
    for node in graph.all_nodes():
        for value in node.outputs:
            if value.shape is not None:
                named = [it if isinstance(it, int) else renamed.get(it.value, it) for it in value.shape]
                value.shape = ir.Shape(named)


def page_out(module: nn.Module, traced: ir.Model, path: Path) -> None:
    """Let the module read its weights from the file that `traced` was saved in, so memory holds them once."""
    parameters = {it.data_ptr(): it for it in module.parameters() if it.nbytes > SMALLEST_TO_PAGE_OUT}
    if not parameters:
        return
    stored, content = ir.load(path).graph.initializers, np.memmap(sidecar_of(path), mode="c")
    for name, value in traced.graph.initializers.items():
        source, tensor = getattr(value.const_value, "raw", None), stored[name].const_value
        if not (isinstance(source, torch.Tensor) and isinstance(tensor, ir.ExternalTensor)):
            continue
        if (own := parameters.get(source.data_ptr())) is not None and own.is_set_to(source):
            mapped = torch.frombuffer(content, dtype=own.dtype, count=own.numel(), offset=tensor.offset or 0)
            own.data = mapped.view(own.shape)
