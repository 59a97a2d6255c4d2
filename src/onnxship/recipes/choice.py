"""Which recipe makes which variant of a graph."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxship.gate.cases import Cases
from onnxship.manifest import Recipe
from onnxship.passes.cleaning import RemoveProvenance
from onnxship.recipes.dynamic import DynamicInt8
from onnxship.recipes.layers import float_bytes, is_convolutional

# Below this share of converted weights, a file is a float file under a quantized name.
LEAST_CONVERTED = 0.05


class NotApplicable(Exception):
    """The variant cannot be made of this graph."""


@dataclass(frozen=True)
class Ingredients:
    plain: Path
    fused: Path
    cases: Cases
    scratch: Path


def make_variant(variant: str, ingredients: Ingredients) -> tuple[ir.Model, Recipe]:
    return {"optimized": _optimized, "int8": _int8}[variant](ingredients)


def _optimized(ingredients: Ingredients) -> tuple[ir.Model, Recipe]:
    return ir.load(ingredients.fused), Recipe(name="fused", details=_fusion(ingredients))


def _int8(ingredients: Ingredients) -> tuple[ir.Model, Recipe]:
    model = ir.load(ingredients.fused)
    before = float_bytes(model.graph)
    if is_convolutional(model.graph):
        from onnxship.recipes.static import MOST_ROWS, static_int8

        rows = ingredients.cases.paths("tuning")[:MOST_ROWS]
        if not rows:
            raise NotApplicable("calibration needs rows of its own; pass at least 8 with --data")
        model = static_int8(ingredients.plain, rows, ingredients.scratch)
        RemoveProvenance()(model)
        name, details = "static", {"calibration": "percentile", "calibration_rows": len(rows)}
    else:
        DynamicInt8()(model)
        name, details = "dynamic", dict(_fusion(ingredients))
    converted = 1 - float_bytes(model.graph) / before if before else 0.0
    if converted < LEAST_CONVERTED:
        raise NotApplicable(f"there is next to nothing to quantize: {max(converted, 0):.0%} of the weights")
    return model, Recipe(name=name, details={"weight_bits": 7, **details}, converted=converted)


def _fusion(ingredients: Ingredients) -> dict[str, object]:
    return {"fused_attention": ingredients.fused != ingredients.plain}
