"""From a graph and a variant's name to the candidate, with the record of how it was made."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from onnxship.core.integrity import read_manifest
from onnxship.core.machine import thread_count
from onnxship.core.manifest import Recipe
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Cases
from onnxship.gate.harness import Harness
from onnxship.optimize.exact import graph_file
from onnxship.quantize.recipes.half import to_half
from onnxship.quantize.recipes.layers import float_bytes
from onnxship.quantize.recipes.precisions import BLOCK_KINDS
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.search.search import RecipeSearch
from onnxship.quantize.search.trials import Trials
from onnxship.settings import Settings

# Below this share of converted weights, a file is a float file under a quantized name.
LEAST_CONVERTED = 0.05
MOST_CALIBRATION_ROWS = 48


class NotApplicable(Exception):
    """The variant cannot be made of this graph."""


def open_quantizer(working: Path, scratch: Path, cases: Cases, settings: Settings) -> Quantizer:
    """At most half of the tuning rows calibrate, so that the others can tell if that fitted them too well."""
    tuning = cases.paths("tuning")
    rows = tuning[: min((len(tuning) + 1) // 2, MOST_CALIBRATION_ROWS)] + cases.paths("calibration")
    return Quantizer(working, scratch / "quantizer", rows, thread_count(settings.threads))


def make_variant(
    variant: str,
    quantizer: Quantizer,
    passes: list[str],
    harness: Harness,
    settings: Settings,
    remembered: Recipe | None = None,
) -> tuple[ir.Model, Recipe]:
    if variant == "fp16":
        rows = quantizer.rows or harness.cases.paths("typical")
        model, kept = to_half(graph_file(quantizer.folder), rows, thread_count(settings.threads))
        recipe = Recipe(name="fp16", details={"nodes_out_of_range": kept})
    elif variant != "optimized" and not quantizer.blocks:
        raise NotApplicable("there is nothing to quantize")
    elif variant == "q4" and not _suits_four_bits(quantizer):
        raise NotApplicable("4 bits serve linear layers and tables, and most of its weights are neither")
    else:
        trials = Trials(
            quantizer, harness, Budget(harness.measure.limits, settings.budget, variant), settings
        )
        plan, search = RecipeSearch(trials, variant, passes, settings).run(remembered)
        model = quantizer.build(plan)
        recipe = Recipe(
            name=plan.name,
            passes=list(plan.passes),
            raised={block: str(precision) for block, precision in plan.overrides.items()},
            details={"compensated": plan.gptq, "calibration_rows": len(quantizer.rows)},
            search=search,
        )
    if variant != "optimized":
        recipe.converted = _converted(model, quantizer)
    return model, recipe


def last_recipe(graph: str, variant: str, settings: Settings) -> Recipe | None:
    """What passed in the release that this run replaces, if its settings were these and its search ended."""
    with suppress(OSError):
        manifest = read_manifest(settings.folder)
        if manifest and manifest.settings == settings.recorded and not settings.force:
            for verdict in manifest.verdicts:
                if (verdict.graph, verdict.variant) == (graph, variant) and verdict.passed:
                    search = verdict.recipe and verdict.recipe.search
                    return verdict.recipe if search and not search.timed_out else None
    return None


def _suits_four_bits(quantizer: Quantizer) -> bool:
    served = sum(block.size for block in quantizer.blocks.values() if block.kind in BLOCK_KINDS)
    return served >= quantizer.float_bytes / 2


def _converted(model: ir.Model, quantizer: Quantizer) -> float:
    converted = 1 - float_bytes(model.graph) / quantizer.float_bytes if quantizer.float_bytes else 0.0
    if converted < LEAST_CONVERTED:
        raise NotApplicable(f"there is next to nothing to quantize: {max(converted, 0):.0%} of the weights")
    return converted
