"""Search for one candidate for each variant other than fp32."""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.home import home
from onnxship.core.store import cached, run_step, share
from onnxship.core.tensors import Model, Tensors
from onnxship.core.variants import VARIANTS, derived_from_fp32
from onnxship.export.record import Export
from onnxship.optimize.record import Optimized
from onnxship.quantize.record import Candidate, Candidates, NotApplicable, QuantizeSettings
from onnxship.quantize.workbench import Workbench
from onnxship.settings import Settings


def quantize(exported: Export, optimized: Optimized, settings: Settings) -> Candidates:
    step = partial(_quantize, force=settings.force)
    return run_step(
        Candidates, step, exported, optimized, QuantizeSettings.of(settings), force=settings.force
    )


def is_required(exported: Export, settings: Settings) -> bool:
    """Whether a variant that this step makes was asked for by name."""
    return any(derived_from_fp32(graph.variants or settings.variants or ()) for graph in exported.graphs)


def without_candidates(exported: Export, fault: str, settings: Settings) -> Candidates:
    """In place of a step that was killed or stopped, so that the fp32 files still ship."""
    problem = f"it was not made. {fault.rstrip('.')}"
    candidates = [
        Candidate(graph=graph.name, variant=variant, problem=problem)
        for graph in exported.graphs
        for variant in derived_from_fp32(graph.variants or settings.derived_variants)
    ]
    lost = Candidates(candidates=candidates, incomplete=True)
    return cached(Candidates, [exported.digest, candidates], lambda folder: lost, force=False, quiet=True)


def _remembering(model: Model) -> Model:
    """All candidates are scored on the same few cases, which an encoder need answer only once."""
    answers: dict[tuple[str, ...], Tensors] = {}

    def answer(inputs: Tensors) -> Tensors:
        key = tuple(
            xxhash.xxh3_128_hexdigest(array.tobytes()) + str(array.shape) for array in inputs.values()
        )
        if key not in answers:
            answers[key] = model(inputs)
        return answers[key]

    return answer


def _quantize(
    folder: Path, exported: Export, optimized: Optimized, settings: QuantizeSettings, *, force: bool
) -> Candidates:
    """A recipe that fails costs its variant, not the run. The gate decides whether that is enough to stop."""
    from onnxship.quantize.candidates import make_variant
    from onnxship.quantize.search.trials import SearchedGraph

    def chosen_so_far(variant: str, name: str) -> Model:
        """A graph is tuned behind the files chosen before it, so that they fit the budget as a set."""
        made = folder / VARIANTS[variant].file(name)
        model = settings.first_runner.scorer.open(made if made.exists() else optimized.plain(name))
        return _remembering(model) if name == exported.pipeline.runs_once else model

    open_pipeline, candidates = cache(exported.open_pipeline), []
    digests: dict[str, list[str]] = defaultdict(list)
    for graph in exported.graphs:
        with TemporaryDirectory(dir=folder) as scratch:
            working, cases = Optimized.working_in(optimized.folder, graph.name), exported.cases(graph.name)
            origin = [exported.digest, optimized.digest, graph.name]
            bench = Workbench(working, Path(scratch), cases, settings, origin, force)
            for variant in derived_from_fp32(graph.variants or settings.derived_variants):
                candidates.append(candidate := Candidate(graph=graph.name, variant=variant))
                progress.report(f"making {candidate.file}")
                searched = SearchedGraph(
                    name=graph.name,
                    pipeline=exported.pipeline,
                    open_pipeline=open_pipeline,
                    others=cache(partial(chosen_so_far, variant)),
                    behind=tuple(digests[variant]),
                    passes=optimized.graphs[graph.name].passes,
                    learned_scales=graph.learned_scales,
                )
                with tolerated(f"The recipe for {candidate.file}") as outcome:
                    first = next(choices := make_variant(variant, bench, searched))
                if isinstance(outcome.error, NotApplicable):
                    candidate.problem = str(outcome.error)
                elif outcome.error:
                    candidate.problem = f"its recipe failed: {outcome.cause.replace(f'{home()}/', '')}"
                else:
                    share(first.folder / "onnx", folder / "onnx")
                    candidate.recipe = first.recipe
                    digests[variant].append(first.digest)
                    with tolerated(f"The second choice for {candidate.file}"):
                        for second in choices:
                            share(second.folder / "onnx", candidate.second_choice_in(folder).parent)
                            candidate.second_choice = second.recipe
    return Candidates(candidates=candidates)
