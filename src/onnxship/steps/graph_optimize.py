"""Clean each graph into the fp32 file, and fuse a copy for the faster variants."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from onnxship import progress
from onnxship.gate.cases import Cases
from onnxship.machine import thread_count
from onnxship.settings import Settings
from onnxship.steps.records import Export, Optimized, OptimizedGraph
from onnxship.store import cached
from onnxship.targets.target import target_of
from onnxship.variants import VARIANTS

if TYPE_CHECKING:
    import onnx_ir as ir

logger = logging.getLogger(__name__)


def graph_optimize(exported: Export, settings: Settings) -> Optimized:
    fusing = target_of(settings).fusions and any(
        graph.own(settings).attempted != ("fp32",) for graph in exported.graphs
    )

    def build(folder: Path) -> Optimized:
        names = [graph.name for graph in exported.graphs]
        return Optimized(graphs={name: _optimize(exported, name, folder, settings, fusing) for name in names})

    return cached(Optimized, [exported.digest, fusing], build, force=settings.force)


def _optimize(exported: Export, name: str, folder: Path, settings: Settings, fusing: bool) -> OptimizedGraph:
    import onnx_ir as ir

    from onnxship.graph_files import describe_tensor, save_graph
    from onnxship.passes.cleaning import clean

    progress.report("cleaning")
    model = ir.load(Export.graph_in(exported.folder, name))
    clean(model)
    plain = folder / VARIANTS["fp32"].file(name)
    save_graph(model, plain)
    return OptimizedGraph(
        inputs=[describe_tensor(value) for value in model.graph.inputs],
        outputs=[describe_tensor(value) for value in model.graph.outputs],
        fused_blocks=_fuse(model, Optimized.fused_in(folder, name), exported.cases(name), settings)
        if fusing
        else 0,
    )


def _fuse(model: ir.Model, path: Path, cases: Cases, settings: Settings) -> int:
    """A fusion that fails or changes the answers is dropped: the plain graph serves instead."""
    from onnxship.gate.judge import probe
    from onnxship.graph_files import files_of, save_graph
    from onnxship.passes.fusion import fuse
    from onnxship.runtime import Session

    progress.report("fusing")
    try:
        if not (blocks := fuse(model)):
            return 0
        save_graph(model, path, sidecar=True)
        if not (problem := probe(Session(path, thread_count(settings.threads)), cases).reason):
            return blocks
        logger.info("The fused graph was dropped: %s", problem)
    except (OSError, MemoryError):
        raise
    except Exception:
        logger.info("The fused graph was dropped", exc_info=True)
    for file in files_of(path):
        file.unlink()
    return 0
