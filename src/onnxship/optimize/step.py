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
from onnxship.core.store import cached
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export, ExportedGraph, Optimized, OptimizedGraph
from onnxship.gate.cases import PROBES, read_case
from onnxship.pipelines.generation.teacher_forcing import answering
from onnxship.runtimes.target import target_of
from onnxship.settings import Settings

if TYPE_CHECKING:
    import onnx_ir as ir

logger = logging.getLogger(__name__)


def graph_optimize(exported: Export, settings: Settings) -> Optimized:
    # The passes serve the other variants. The fp32 file stays plain, for every runtime.
    needs_passes = {graph.name: graph.own(settings).attempted != ("fp32",) for graph in exported.graphs}

    def build(folder: Path) -> Optimized:
        graphs = {name: _clean(exported, name, folder) for name in needs_passes}
        for graph in (graph for graph in exported.graphs if needs_passes[graph.name]):
            working = Optimized.working_in(folder, graph.name)
            graphs[graph.name].passes = _exact_passes(
                working, partial(_holds, working, graph, exported, settings), settings
            )
        return Optimized(graphs=graphs)

    return cached(
        Optimized, [exported.digest, needs_passes, target_of(settings)], build, force=settings.force
    )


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


def _exact_passes(working: Path, holds: Callable[[list[str]], bool], settings: Settings) -> list[str]:
    """A pass that fails or changes the answers is dropped. Whether the others pay is measured later."""
    import onnx_ir as ir

    from onnxship.optimize import exact
    from onnxship.optimize.passes import fusion

    progress.report("trying the graph passes")
    target, applied = target_of(settings), []
    model = ir.load(exact.graph_file(working))
    if exact.suits(exact.FUSION, target) and _applies(fusion.fuse, model):
        ir.save(model, exact.graph_file(working, [exact.FUSION]))
        applied.append(exact.FUSION)
    for name, kind in exact.QUICK.items():
        if exact.suits(name, target) and _applies(
            lambda model, kind=kind: kind()(model).modified, exact.load_with(working, applied)
        ):
            applied.append(name)
    if not applied or holds(applied):
        return applied
    kept: list[str] = []
    for name in applied if len(applied) > 1 else ():
        if holds([*kept, name]):
            kept.append(name)
    return kept


def _applies(change: Callable[..., object], model: ir.Model) -> bool:
    with tolerated("A graph pass"):
        return bool(change(model))
    return False


def _holds(
    working: Path, graph: ExportedGraph, exported: Export, settings: Settings, passes: list[str]
) -> bool:
    import onnx_ir as ir

    from onnxship.gate.judge import probe
    from onnxship.optimize.exact import PACKING, load_with
    from onnxship.optimize.passes.packing import MASK
    from onnxship.runtimes.onnx_runtime import Session

    cases = exported.cases(graph.name)
    masks = (read_case(path).inputs.get(MASK) for path in cases.paths(*PROBES))
    if PACKING in passes and all(mask is None or mask.all() for mask in masks):
        return False  # Without padding, nothing can show that the model does not read it.
    load = partial(Session, threads=thread_count(settings.threads), brief=graph.decoding is None)
    with tolerated("A graph pass"), NamedTemporaryFile(dir=working, suffix=".onnx") as trial:
        ir.save(load_with(working, passes), trial.name)
        model = answering(
            graph.decoding,
            graph.name,
            load(Path(trial.name)),
            lambda name: load(Export.graph_in(exported.folder, name)),
        )
        problem = probe(model, cases).reason
        logger.info("With %s: %s", ", ".join(passes), problem or "exact")
        return problem is None
    return False
