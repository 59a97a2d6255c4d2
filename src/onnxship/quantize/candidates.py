"""From a graph and a variant's name to the candidate's files. The store keeps each by how it is made."""

from collections.abc import Iterator
from pathlib import Path

from onnxship.core.manifest import Recipe
from onnxship.core.store import Entry, cached
from onnxship.core.variants import VARIANTS
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.search.search import search
from onnxship.quantize.search.starting_plans import check_applies
from onnxship.quantize.search.trials import SearchedGraph, Trials
from onnxship.quantize.workbench import Workbench


class Built(Entry):
    """One file, at the path that it has in a release."""

    recipe: Recipe


def make_variant(variant: str, bench: Workbench, graph: SearchedGraph) -> Iterator[Built]:
    """The first choice, and the second if there is one."""

    def built(how: Plan | str) -> Built:
        def build(folder: Path) -> Built:
            from onnxship.quantize.building import write

            return Built(recipe=write(bench, variant, how, folder / VARIANTS[variant].file(graph.name)))

        return cached(Built, [bench.key, variant, how], build, force=bench.force, quiet=True)

    if variant == "fp16":
        yield built("fp16")
    elif variant == "int8" and graph.learned_scales:
        # Training has made the choices, so there is no search. The second choice rounds no activation.
        yield from map(built, ("learned scales", "learned scales, weight-only"))
    else:
        bench.ask(check_applies, variant)
        plans, record = search(Trials(bench, graph, variant))
        for file in map(built, plans):
            file.recipe.search = record
            yield file
