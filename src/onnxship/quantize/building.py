"""Writing a variant's file, with the record of how it was made."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from onnxship.core.graph_files import save_graph
from onnxship.core.manifest import Recipe
from onnxship.core.variants import VARIANTS
from onnxship.optimize.exact import graph_file
from onnxship.quantize.recipes.half import to_half
from onnxship.quantize.recipes.layers import float_bytes
from onnxship.quantize.recipes.learned_scales import keep_learned_scales
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.record import NotApplicable
from onnxship.quantize.workbench import Workbench

# Below this share of converted weights, a file is a float file under a quantized name.
LEAST_CONVERTED = 0.05


def write(bench: Workbench, variant: str, how: Plan | str, path: Path) -> Recipe:
    """`how` is a plan, or the name of a recipe that needs none."""
    quantizer, rows, kind = bench.quantizer, bench.calibration_rows, VARIANTS[variant]
    source = graph_file(quantizer.folder)
    if isinstance(how, Plan):
        model = quantizer.build(how)
        recipe = Recipe(
            name=f"{how.name} in fp16" if kind.half else how.name,
            passes=list(how.passes),
            raised={block: str(precision) for block, precision in how.overrides.items()},
            details={"compensated": how.gptq and bool(rows), "calibration_rows": len(rows)},
        )
        if kind.half:
            source = quantizer.folder / "whole.onnx"
            ir.save(ShapeInferencePass(strict_mode=False)(model).model, source)
    else:
        model, recipe = ir.load(source), Recipe(name=how)
        if how.startswith("learned scales"):
            keep_learned_scales(model, activations=how == "learned scales")
    if kind.half:
        cases, threads = rows or bench.cases.paths("typical"), bench.settings.machine.threads
        model, recipe.details["nodes_out_of_range"] = to_half(source, cases, threads)
    if kind.lossy:
        recipe.converted = _converted(model, quantizer.float_bytes)
    save_graph(model, path)
    return recipe


def _converted(model: ir.Model, bytes_before: int) -> float:
    converted = 1 - float_bytes(model.graph) / bytes_before if bytes_before else 0.0
    if converted < LEAST_CONVERTED:
        raise NotApplicable(f"there is next to nothing to quantize: {max(converted, 0):.0%} of the weights")
    return converted
