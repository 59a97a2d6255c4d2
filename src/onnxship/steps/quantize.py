"""Make one candidate for each variant other than fp32."""

from __future__ import annotations

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxship import progress
from onnxship.errors import first_line
from onnxship.settings import Settings
from onnxship.steps.records import Candidate, Candidates, Export, Optimized
from onnxship.store import cached

logger = logging.getLogger(__name__)


def quantize(exported: Export, optimized: Optimized, settings: Settings) -> Candidates:
    wanted = [
        Candidate(graph=graph.name, variant=variant)
        for graph in exported.graphs
        for variant in graph.own(settings).attempted
        if variant != "fp32"
    ]

    def build(folder: Path) -> Candidates:
        return Candidates(candidates=[_make(candidate, exported, optimized, folder) for candidate in wanted])

    return cached(Candidates, [exported.digest, optimized.digest, wanted], build, force=settings.force)


def _make(candidate: Candidate, exported: Export, optimized: Optimized, folder: Path) -> Candidate:
    """A recipe that fails costs its variant, not the run. The gate decides whether that is enough to stop."""
    from onnxship.graph_files import save_graph
    from onnxship.recipes.choice import Ingredients, NotApplicable, make_variant

    progress.report(f"making {candidate.file}")
    name = candidate.graph
    try:
        with TemporaryDirectory(dir=folder) as scratch:
            ingredients = Ingredients(
                optimized.plain(name), optimized.fused(name), exported.cases(name), Path(scratch)
            )
            model, recipe = make_variant(candidate.variant, ingredients)
            save_graph(model, folder / candidate.file)
        return candidate.model_copy(update={"recipe": recipe})
    except (OSError, MemoryError):
        raise
    except NotApplicable as reason:
        return candidate.model_copy(update={"problem": str(reason)})
    except Exception as error:
        logger.info("The recipe for %s failed", candidate.file, exc_info=True)
        return candidate.model_copy(update={"problem": f"its recipe failed: {first_line(error)}"})
