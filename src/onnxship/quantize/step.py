"""Search for one candidate for each variant other than fp32."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.home import home
from onnxship.core.manifest import Search, Verdict
from onnxship.core.store import cached, run_step, share
from onnxship.core.variants import PRUNED, derived_from_fp32
from onnxship.export.record import Export
from onnxship.optimize.record import Optimized
from onnxship.quantize.given import given_first
from onnxship.quantize.recipe_file import RecipeFile, given_recipe
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.record import Built, Candidate, Candidates, NotApplicable, QuantizeSettings
from onnxship.quantize.search.ladders import PrunedLadder, search
from onnxship.quantize.search.rungs import RECIPES, check_applies
from onnxship.quantize.search.trials import Trials
from onnxship.quantize.workbench import Workbench
from onnxship.settings import Settings


def quantize(
    exported: Export, optimized: Optimized, settings: Settings, missed: Sequence[Verdict] = ()
) -> Candidates:
    """`missed` has the files of the given recipe that the gate left out. Their variants are searched for."""
    own, recipe = QuantizeSettings.of(settings), given_recipe(settings)
    misses = {verdict.variant: f"missed the gate with {verdict.file}: {verdict.reason}" for verdict in missed}
    return run_step(Candidates, _quantize, exported, optimized, own, recipe, misses, force=own.force)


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


def _quantize(
    folder: Path,
    exported: Export,
    optimized: Optimized,
    settings: QuantizeSettings,
    recipe: RecipeFile | None,
    misses: Mapping[str, str],
) -> Candidates:
    """A recipe that fails costs its variant, not the run. The gate decides whether that is enough to stop."""
    candidates = []
    chosen: dict[str, dict[str, Built]] = defaultdict(dict)
    for graph in exported.graphs:
        with TemporaryDirectory(dir=folder) as scratch:
            bench = Workbench(exported, optimized, graph.name, settings, Path(scratch))
            for variant in derived_from_fp32(graph.variants or settings.derived_variants):
                candidates.append(candidate := Candidate(graph=graph.name, variant=variant))
                progress.report(f"making {candidate.file}")
                choices = make_variant(bench, variant, chosen[variant], learned_scales=graph.learned_scales)
                if recipe and variant in RECIPES and not (variant == "int8" and graph.learned_scales):
                    choices = given_first(bench, candidate, recipe, misses, searched=choices)
                if first := _take(choices, candidate, folder):
                    chosen[variant][graph.name] = first
    return Candidates(candidates=candidates)


def _take(choices: Iterator[Built], candidate: Candidate, folder: Path) -> Built | None:
    """Put the candidate's files into `folder`, and give the first."""
    with tolerated(f"The recipe for {candidate.file}") as outcome:
        first = next(choices)
    if outcome.error:
        failed = f"its recipe failed: {outcome.cause.replace(f'{home()}/', '')}"
        candidate.problem = str(outcome.error) if isinstance(outcome.error, NotApplicable) else failed
        return None
    share(first.folder / "onnx", folder / "onnx")
    candidate.recipe = first.recipe
    with tolerated(f"A later choice for {candidate.file}"):
        for number, later in enumerate(choices, start=1):
            share(later.folder / "onnx", candidate.choice_in(folder, number).parent)
            candidate.later_choices.append(later.recipe)
    return first


def make_variant(
    bench: Workbench, variant: str, earlier: Mapping[str, Built], *, learned_scales: bool = False
) -> Iterator[Built]:
    """The first choice, and then the later ones. `earlier` has the files of the graphs before."""
    if variant == "fp16":
        yield bench.built(variant, "fp16")
    elif variant == "int8" and learned_scales:
        # Training has made the choices, so there is no search. The second choice rounds no activation.
        yield from (bench.built(variant, name) for name in ("learned scales", "learned scales, weight-only"))
    else:
        bench.ask(check_applies, variant)
        plans, record = _searched(bench, variant, earlier)
        for plan in plans:
            file = bench.built(variant, plan)
            file.recipe.search = _having_chosen(plan, record) if variant == PRUNED else record
            yield file


def _having_chosen(plan: Plan, record: Search) -> Search:
    """The record as it reads if the gate stops at that rung."""
    marked = (
        it.model_copy(update={"chosen": it.name == plan.title, "second_choice": False})
        for it in record.trials
    )
    return record.model_copy(update={"trials": list(marked)})


def _searched(bench: Workbench, variant: str, earlier: Mapping[str, Built]) -> tuple[list[Plan], Search]:
    if variant != PRUNED:
        return search(Trials(bench, variant, earlier))
    bench.check_prunable()
    (int8, *_), _ = search(Trials(bench, "int8", {}))
    return search(trials := Trials(bench, variant, earlier), PrunedLadder(trials, int8))
