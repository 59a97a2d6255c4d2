"""Search for one candidate for each variant other than fp32."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.home import home
from onnxship.core.machine import describe_machine, thread_count
from onnxship.core.store import cached
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Candidate, Candidates, Export, Optimized
from onnxship.settings import Settings

OPTIONS = ("budget", "goal", "search_seconds", "target", "oldest_runtime", "provider")


def quantize(exported: Export, optimized: Optimized, settings: Settings) -> Candidates:
    wanted = {graph.name: graph.own(settings).attempted[1:] for graph in exported.graphs}

    def build(folder: Path) -> Candidates:
        return Candidates(candidates=list(_candidates(wanted, exported, optimized, folder, settings)))

    inputs = [
        exported.digest,
        optimized.digest,
        wanted,
        settings.pick(*OPTIONS),
        describe_machine(settings.threads),
    ]
    return cached(Candidates, inputs, build, force=settings.force)


def _candidates(
    wanted: dict[str, tuple[str, ...]],
    exported: Export,
    optimized: Optimized,
    folder: Path,
    settings: Settings,
) -> Iterator[Candidate]:
    """A recipe that fails costs its variant, not the run. The gate decides whether that is enough to stop."""
    from onnxship.core.graph_files import save_graph
    from onnxship.export.factory.pipeline import LiveCode
    from onnxship.gate.harness import Harness
    from onnxship.quantize.candidates import NotApplicable, last_recipe, make_variant, open_quantizer
    from onnxship.runtimes.onnx_runtime import Session

    def partner(variant: str, name: str) -> Session:
        """A decoder is tuned behind the encoder that was chosen, so that both fit the budget together."""
        made = folder / VARIANTS[variant].file(name)
        return Session(
            made if made.exists() else optimized.plain(name),
            thread_count(settings.threads),
            settings.provider,
        )

    code = LiveCode(exported, settings)
    for graph in (graph for graph in exported.graphs if wanted[graph.name]):
        cases, passes = exported.cases(graph.name), optimized.graphs[graph.name].passes
        with TemporaryDirectory(dir=folder) as scratch:
            quantizer = open_quantizer(
                Optimized.working_in(optimized.folder, graph.name), Path(scratch), cases, settings
            )
            for variant in wanted[graph.name]:
                candidate = Candidate(graph=graph.name, variant=variant)
                progress.report(f"making {candidate.file}")
                with tolerated(f"The recipe for {candidate.file}") as outcome:
                    remembered = last_recipe(graph.name, variant, settings)
                    harness = Harness.of(graph, exported, code, partial(partner, variant))
                    model, candidate.recipe = make_variant(
                        variant, quantizer, passes, harness, settings, remembered
                    )
                    save_graph(model, folder / candidate.file)
                if isinstance(outcome.error, NotApplicable):
                    candidate.problem = str(outcome.error)
                elif outcome.error:
                    candidate.problem = f"its recipe failed: {outcome.cause.replace(f'{home()}/', '')}"
                yield candidate
