"""Trying the export routes until one gives a graph that is right on shapes it was not traced with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx_ir as ir
from torch import nn

from onnxship.core import progress
from onnxship.core.errors import ExportFailed, tolerated
from onnxship.core.graph_files import save_graph
from onnxship.export.axes import Axes
from onnxship.export.failures import explain_failure
from onnxship.export.network import Network
from onnxship.export.routes import routes_for
from onnxship.gate.cases import Cases, Tensors, read_case
from onnxship.gate.judge import probe
from onnxship.optimize.passes.interface import NameAxes
from onnxship.pipelines.generation.teacher_forcing import answering
from onnxship.runtimes.onnx_runtime import Session


def convert(network: Network, axes: Axes, cases: Cases, path: Path, *, opset: int, threads: int) -> str:
    """Write the graph to `path`, and give the name of the route that made it."""
    path.parent.mkdir(exist_ok=True)
    example, failures = network.example or _telling_sample(cases, axes), []
    for name, route in routes_for(opset).items():
        progress.report(f"tracing with {name}")
        with tolerated(f"The {name} route") as outcome:
            with TemporaryDirectory(dir=path.parent) as scratch, _plain_attention(network.module):
                model = route(network, example, axes, opset, Path(scratch))
                _check_opset(model, opset)
                NameAxes(axes)(model)
                save_graph(model, path, sidecar=True)
            del model
            session = Session(path, threads, brief=network.decoding is None)
            problem = probe(answering(network.decoding, network.name, session, network.partner), cases).reason
            del session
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


def _check_opset(model: ir.Model, opset: int) -> None:
    """torch only logs a failed conversion."""
    if (written := model.opset_imports[""]) != opset:
        raise ValueError(f"it wrote opset {written}, not {opset}")


def _telling_sample(cases: Cases, axes: Axes) -> Tensors:
    """A tracer fixes an axis of size 1, and takes two axes of the same size for one."""

    def clarity(inputs: Tensors) -> tuple[int, ...]:
        sizes = {label: inputs[name].shape[axis] for name in inputs for axis, label in axes[name].items()}
        return sum(size > 1 for size in sizes.values()), len(set(sizes.values())), -sum(sizes.values())

    return max((read_case(path).inputs for path in cases.paths("tuning", "held-out")), key=clarity)


@contextmanager
def _plain_attention(module: nn.Module) -> Iterator[None]:
    """Eager attention exports as the few operators that the fusions look for, without guards against NaN."""
    model: Any = next((part for part in module.modules() if hasattr(part, "set_attn_implementation")), None)
    if model is None:
        yield
        return
    before = model.config._attn_implementation
    with suppress(ValueError):
        model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(before)
