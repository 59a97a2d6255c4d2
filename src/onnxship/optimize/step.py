"""Clean each graph into the fp32 file, and find the exact passes that hold for it.

The graphs are worked on once for a target. Only the check of the passes reads the rows.
"""

import logging
from functools import partial
from pathlib import Path

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.machine import thread_count
from onnxship.core.store import cached, run_step
from onnxship.core.tensors import MASK
from onnxship.export.record import Export
from onnxship.gate.cases import PROBES, read_case
from onnxship.optimize.record import Optimized, OptimizedGraph, OptimizeSettings
from onnxship.runtimes.onnx_runtime import Session
from onnxship.settings import Settings

logger = logging.getLogger(__name__)


def graph_optimize(exported: Export, settings: Settings) -> Optimized:
    own = OptimizeSettings.of(settings)
    traced = [(graph.name, graph.digest, graph.variants) for graph in exported.graphs]
    cleaned = cached(Optimized, [traced, own], partial(_clean, exported, own), force=own.force, quiet=True)
    checked = run_step(Optimized, _check, exported, cleaned, own, force=own.force)
    checked.folder = cleaned.folder
    checked.duration.seconds = round(cleaned.duration.seconds + checked.duration.seconds, 2)
    return checked


def _clean(exported: Export, settings: OptimizeSettings, folder: Path) -> Optimized:
    import onnx_ir as ir

    from onnxship.core.graph_files import describe_tensor, save_graph
    from onnxship.optimize.cleaning import clean
    from onnxship.optimize.exact import graph_file, matching_passes

    cleaned = Optimized(folder=folder, graphs={})
    for graph in exported.graphs:
        progress.report("cleaning")
        working = cleaned.working(graph.name)
        clean(model := ir.load(exported.graph(graph.name)))
        save_graph(model, graph_file(working), sidecar=True)
        model = ir.load(graph_file(working))
        save_graph(model, cleaned.plain(graph.name))
        # The passes serve the other variants. The fp32 file stays plain, for every runtime.
        fp32_only = graph.variants == ("fp32",) if graph.variants else settings.fp32_only
        cleaned.graphs[graph.name] = OptimizedGraph(
            inputs=[describe_tensor(value) for value in model.graph.inputs],
            outputs=[describe_tensor(value) for value in model.graph.outputs],
            passes=[] if fp32_only else matching_passes(working, settings.target),
        )
    return cleaned


def _check(folder: Path, exported: Export, cleaned: Optimized, settings: OptimizeSettings) -> Optimized:
    """A pass that changes the answers is dropped. Whether the others pay is measured later."""
    progress.report("checking the graph passes")
    checked = Optimized(graphs=cleaned.model_copy(deep=True).graphs)
    for name, graph in checked.graphs.items():
        holds = partial(_holds, name, exported, cleaned.working(name), thread_count(settings.threads))
        if graph.passes and not holds(graph.passes):
            suspects, graph.passes = graph.passes, []
            for suspect in suspects if len(suspects) > 1 else ():
                if holds([*graph.passes, suspect]):
                    graph.passes.append(suspect)
    return checked


def _holds(graph: str, exported: Export, working: Path, threads: int, passes: list[str]) -> bool:
    import onnx_ir as ir

    from onnxship.core.graph_files import is_large
    from onnxship.gate.judge import probe
    from onnxship.optimize.exact import graph_file, load_with
    from onnxship.optimize.passes.packing import SkipPadding

    cases, pipeline, plain = exported.cases(graph), exported.pipeline, graph_file(working)
    masks = (read_case(path).inputs.get(MASK) for path in cases.paths(*PROBES))
    if SkipPadding.name in passes and all(mask is None or mask.all() for mask in masks):
        return False  # Without padding, nothing can show that the model does not read it.
    load = partial(Session, threads=threads, brief=pipeline.single_call or is_large(plain))
    with tolerated("A graph pass"):
        # In memory, since other runs may be reading the folder, and would take a new file for damage.
        session = load(plain, changed=ir.to_proto(load_with(working, passes)).SerializeToString())
        problem = probe(pipeline.answering(graph, session, lambda it: load(exported.graph(it))), cases).reason
        logger.info("With %s: %s", ", ".join(passes), problem or "exact")
        return problem is None
    return False
