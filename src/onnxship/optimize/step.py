"""Clean each graph into the fp32 file, and find the exact passes that hold for it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.machine import thread_count
from onnxship.core.store import run_step
from onnxship.core.tensors import MASK
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.cases import PROBES, read_case
from onnxship.optimize.record import Optimized, OptimizedGraph, OptimizeSettings
from onnxship.runtimes.needs import Needs
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.target import Target
from onnxship.runtimes.versions import SHARED_BIAS
from onnxship.settings import Settings

if TYPE_CHECKING:
    import onnx_ir as ir

logger = logging.getLogger(__name__)


def graph_optimize(exported: Export, settings: Settings) -> Optimized:
    return run_step(Optimized, _optimize, exported, OptimizeSettings.of(settings), force=settings.force)


def _optimize(folder: Path, exported: Export, settings: OptimizeSettings) -> Optimized:
    graphs = {graph.name: _clean(exported, graph.name, folder) for graph in exported.graphs}
    for graph in exported.graphs:
        # The passes serve the other variants. The fp32 file stays plain, for every runtime.
        fp32_only = graph.variants == ("fp32",) if graph.variants else settings.fp32_only
        if not fp32_only:
            working = Optimized.working_in(folder, graph.name)
            holds = partial(_holds, working, graph.name, exported, settings)
            graphs[graph.name].passes = _exact_passes(working, holds, settings.target)
    return Optimized(graphs=graphs)


def _clean(exported: Export, name: str, folder: Path) -> OptimizedGraph:
    import onnx_ir as ir

    from onnxship.core.graph_files import describe_tensor, save_graph
    from onnxship.optimize.cleaning import clean
    from onnxship.optimize.exact import graph_file

    progress.report("cleaning")
    model = ir.load(Export.graph_in(exported.folder, name))
    clean(model)
    save_graph(model, working := graph_file(Optimized.working_in(folder, name)), sidecar=True)
    model = ir.load(working)
    save_graph(model, folder / VARIANTS["fp32"].file(name))
    return OptimizedGraph(
        inputs=[describe_tensor(value) for value in model.graph.inputs],
        outputs=[describe_tensor(value) for value in model.graph.outputs],
    )


def _exact_passes(working: Path, holds: Callable[[list[str]], bool], target: Target) -> list[str]:
    """A pass that fails or changes the answers is dropped. Whether the others pay is measured later."""
    import onnx_ir as ir

    from onnxship.optimize import exact
    from onnxship.optimize.passes.fusion import FuseAttention

    progress.report("trying the graph passes")
    applied = []
    model = ir.load(exact.graph_file(working))
    fuse = FuseAttention(whole_bias=not target.meets(Needs(release=SHARED_BIAS)))
    if exact.suits(fuse.name, target) and _applies(fuse, model):
        ir.save(model, exact.graph_file(working, [fuse.name]))
        applied.append(fuse.name)
    for kind in exact.QUICK:
        if exact.suits(kind.name, target) and _applies(kind(), exact.load_with(working, applied)):
            applied.append(kind.name)
    if not applied or holds(applied):
        return applied
    kept: list[str] = []
    for name in applied if len(applied) > 1 else ():
        if holds([*kept, name]):
            kept.append(name)
    return kept


def _applies(change: ir.passes.PassBase, model: ir.Model) -> bool:
    with tolerated("A graph pass"):
        return change(model).modified
    return False


def _holds(
    working: Path, graph: str, exported: Export, settings: OptimizeSettings, passes: list[str]
) -> bool:
    import onnx_ir as ir

    from onnxship.core.graph_files import is_large
    from onnxship.gate.judge import probe
    from onnxship.optimize.exact import graph_file, load_with
    from onnxship.optimize.passes.packing import SkipPadding

    cases, pipeline = exported.cases(graph), exported.pipeline
    masks = (read_case(path).inputs.get(MASK) for path in cases.paths(*PROBES))
    if SkipPadding.name in passes and all(mask is None or mask.all() for mask in masks):
        return False  # Without padding, nothing can show that the model does not read it.
    brief = pipeline.single_call or is_large(graph_file(working))
    load = partial(OnnxRuntime(thread_count(settings.threads)).open, brief=brief)
    with tolerated("A graph pass"), NamedTemporaryFile(dir=working, suffix=".onnx") as trial:
        ir.save(load_with(working, passes), trial.name)
        model = pipeline.answering(
            graph, load(Path(trial.name)), lambda name: load(Export.graph_in(exported.folder, name))
        )
        problem = probe(model, cases).reason
        logger.info("With %s: %s", ", ".join(passes), problem or "exact")
        return problem is None
    return False
