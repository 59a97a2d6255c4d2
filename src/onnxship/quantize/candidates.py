"""From a graph and a variant's name to the candidate, with the record of how it was made."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from onnxship.core.manifest import Recipe
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Cases, split_tuning
from onnxship.optimize.exact import graph_file
from onnxship.quantize.recipes.half import to_half
from onnxship.quantize.recipes.layers import float_bytes
from onnxship.quantize.recipes.precisions import BLOCK_KINDS
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.record import QuantizeSettings
from onnxship.quantize.search.search import RecipeSearch
from onnxship.quantize.search.trials import SearchedGraph, Trials

# Below this share of converted weights, a file is a float file under a quantized name.
LEAST_CONVERTED = 0.05


class NotApplicable(Exception):
    """The variant cannot be made of this graph."""


def open_quantizer(working: Path, scratch: Path, cases: Cases, settings: QuantizeSettings) -> Quantizer:
    rows = [*split_tuning(cases.paths("tuning"))[0], *cases.paths("calibration")]
    return Quantizer(working, scratch / "quantizer", rows, settings.machine.threads)


def make_variant(
    variant: str,
    quantizer: Quantizer,
    passes: list[str],
    graph: SearchedGraph,
    settings: QuantizeSettings,
) -> Iterator[tuple[ir.Model, Recipe]]:
    """The search's first choice, and its second if it names one."""
    if variant == "fp16":
        rows = quantizer.rows or graph.cases.paths("typical")
        model, kept = to_half(graph_file(quantizer.folder), rows, settings.machine.threads)
        yield (
            model,
            Recipe(name="fp16", details={"nodes_out_of_range": kept}, converted=_converted(model, quantizer)),
        )
        return
    if variant != "optimized" and not quantizer.blocks:
        raise NotApplicable("there is nothing to quantize")
    if variant == "q4" and not _suits_four_bits(quantizer):
        raise NotApplicable("4 bits serve linear layers and tables, and most of its weights are neither")
    trials = Trials(quantizer, graph, Budget(graph.measure.limits, settings.budget, variant), settings)
    choice = RecipeSearch(trials, variant, passes, settings).run()
    for plan in filter(None, (choice.first, choice.second)):
        model = quantizer.build(plan)
        recipe = Recipe(
            name=plan.name,
            passes=list(plan.passes),
            raised={block: str(precision) for block, precision in plan.overrides.items()},
            details={"compensated": plan.gptq, "calibration_rows": len(quantizer.rows)},
            converted=None if variant == "optimized" else _converted(model, quantizer),
            search=choice.record,
        )
        yield model, recipe


def _suits_four_bits(quantizer: Quantizer) -> bool:
    served = sum(block.size for block in quantizer.blocks.values() if block.kind in BLOCK_KINDS)
    return served >= quantizer.float_bytes / 2


def _converted(model: ir.Model, quantizer: Quantizer) -> float:
    converted = 1 - float_bytes(model.graph) / quantizer.float_bytes if quantizer.float_bytes else 0.0
    if converted < LEAST_CONVERTED:
        raise NotApplicable(f"there is next to nothing to quantize: {max(converted, 0):.0%} of the weights")
    return converted
