"""From a graph and a variant's name to the candidate, with the record of how it was made."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from onnxship.core.manifest import Recipe
from onnxship.core.variants import VARIANTS
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Cases, split_tuning
from onnxship.optimize.exact import graph_file
from onnxship.quantize.recipes.half import to_half
from onnxship.quantize.recipes.layers import float_bytes
from onnxship.quantize.recipes.learned_scales import keep_learned_scales
from onnxship.quantize.recipes.precisions import BLOCK_KINDS
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.record import QuantizeSettings
from onnxship.quantize.search.search import Choice, RecipeSearch
from onnxship.quantize.search.trials import SearchedGraph, Trials

# Below this share of converted weights, a file is a float file under a quantized name.
LEAST_CONVERTED = 0.05


class NotApplicable(Exception):
    """The variant cannot be made of this graph."""


def open_quantizer(working: Path, scratch: Path, cases: Cases, settings: QuantizeSettings) -> Quantizer:
    rows = [*split_tuning(cases.paths("tuning"))[0], *cases.paths("calibration")]
    return Quantizer(working, scratch / "quantizer", rows, settings.machine.threads, settings.target)


def make_variant(
    variant: str,
    quantizer: Quantizer,
    passes: list[str],
    graph: SearchedGraph,
    settings: QuantizeSettings,
    searches: dict[str, Choice],
) -> Iterator[tuple[ir.Model, Recipe]]:
    """The search's first choice, and its second if it names one. `searches` keeps q4's, for q4f16."""
    kind = VARIANTS[variant]
    in_half = partial(
        to_half, cases=quantizer.rows or graph.cases.paths("typical"), threads=settings.machine.threads
    )
    if variant == "fp16":
        model, kept = in_half(graph_file(quantizer.folder))
        details = {"nodes_out_of_range": kept}
        yield model, Recipe(name="fp16", details=details, converted=_converted(model, quantizer))
        return
    if variant != "optimized" and not quantizer.blocks:
        raise NotApplicable("there is nothing to quantize")
    if kind.four_bit and not _suits_four_bits(quantizer):
        raise NotApplicable("4 bits serve linear layers and tables, and most of its weights are neither")
    searched_as = "q4" if kind.four_bit else variant
    same_budget = not any(name.startswith(("q4.", "q4f16.")) for name in settings.budget)
    if searched_as not in searches or not same_budget:
        trials = Trials(quantizer, graph, Budget(graph.measure.limits, settings.budget, variant), settings)
        searches[searched_as] = RecipeSearch(trials, searched_as, passes, settings).run()
    choice = searches[searched_as]
    for plan in filter(None, (choice.first, choice.second)):
        model, details = (
            quantizer.build(plan),
            {"compensated": plan.gptq and bool(quantizer.rows), "calibration_rows": len(quantizer.rows)},
        )
        if kind.half:
            ir.save(
                ShapeInferencePass(strict_mode=False)(model).model, path := quantizer.folder / "whole.onnx"
            )
            model, details["nodes_out_of_range"] = in_half(path)
        recipe = Recipe(
            name=plan.name + " in fp16" * kind.half,
            passes=list(plan.passes),
            raised={block: str(precision) for block, precision in plan.overrides.items()},
            details=details,
            converted=None if variant == "optimized" else _converted(model, quantizer),
            search=choice.record,
        )
        yield model, recipe


def with_learned_scales(quantizer: Quantizer) -> Iterator[tuple[ir.Model, Recipe]]:
    """Training has made the choices, so there is no search. The second choice rounds no activation."""
    for name, activations in (("learned scales", True), ("learned scales, weight-only", False)):
        keep_learned_scales(model := ir.load(graph_file(quantizer.folder)), activations=activations)
        yield model, Recipe(name=name, converted=_converted(model, quantizer))


def _suits_four_bits(quantizer: Quantizer) -> bool:
    served = sum(block.size for block in quantizer.blocks.values() if block.kind in BLOCK_KINDS)
    return served >= quantizer.float_bytes / 2


def _converted(model: ir.Model, quantizer: Quantizer) -> float:
    converted = 1 - float_bytes(model.graph) / quantizer.float_bytes if quantizer.float_bytes else 0.0
    if converted < LEAST_CONVERTED:
        raise NotApplicable(f"there is next to nothing to quantize: {max(converted, 0):.0%} of the weights")
    return converted
