"""Building a file as `--recipe` says, in place of a search."""

from collections.abc import Iterator, Mapping

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.quantize.recipe_file import GIVEN, Choice, RecipeFile
from onnxship.quantize.recipes.precisions import BLOCK_KINDS, Plan, Precision
from onnxship.quantize.record import Built, Candidate
from onnxship.quantize.workbench import Workbench


def given_first(
    bench: Workbench,
    candidate: Candidate,
    recipe: RecipeFile,
    misses: Mapping[str, str],
    searched: Iterator[Built],
) -> Iterator[Built]:
    """The recipe's file or, if that cannot be made or has missed the gate, those that are `searched` for.

    It has no second choice, which would be built for nothing in most runs. The search takes that role.
    """
    choice = recipe.choice(candidate.graph, candidate.variant)
    made = misses.get(candidate.variant) or _built(bench, candidate.variant, choice)
    if isinstance(made, Built):
        note, files = f"{candidate.file} was made by the given recipe, without a search.", iter([made])
        candidate.provisional = not misses  # There is no third round.
    else:
        note, files = f"{candidate.file} was searched for, since the given recipe {made}.", searched
        progress.report(note)
    for file in files:
        candidate.note = note
        if choice:
            file.recipe.details[GIVEN] = choice.digest
        yield file


def _built(bench: Workbench, variant: str, choice: Choice | None) -> Built | str:
    """The file or, if the recipe cannot give one, what is wrong with the recipe."""
    if choice is None:
        return f"has no {variant} for the graph '{bench.graph}'"
    plan = choice.plan(variant)
    question = ["misfit", plan, variant, bench.may_be_static]
    if misfit := bench.remembered(question, lambda: next(_misfits(bench, variant, plan), None)):
        return f"does not fit: {misfit}"
    with tolerated("The given recipe") as outcome:
        return bench.built(variant, plan)
    return f"failed: {outcome.cause}"


def _misfits(bench: Workbench, variant: str, plan: Plan) -> Iterator[str]:
    """What the search would never have offered here. The gate may not have the runtime that would show it."""
    if not plan.suits(bench.settings.target):
        yield f"this target does not take '{plan.title}'"
    for name in (name for name in plan.passes if name not in bench.passes(variant)):
        yield f"the pass '{name}' does not apply to this model on this target"
    blocks = bench.quantizer.blocks
    for name in (name for name in plan.overrides if name not in blocks):
        yield f"this model has no block '{name}'"
    for name, block in blocks.items():
        precision = plan.of(block)
        is_static = precision is Precision.STATIC or (precision.multiplies and block.kind == "convolution")
        if is_static and not bench.may_be_static:
            yield "fixed ranges need tuning rows and, for the web, a browser that can check them"
        if precision.in_blocks and block.kind not in BLOCK_KINDS:
            yield f"'{name}' is a convolution, which cannot have {precision}"
