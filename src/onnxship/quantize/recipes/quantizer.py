"""Building the file for a plan. The calibration and the quantized weights are kept for later plans."""

import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from onnxship.core.graph_editing import tidy
from onnxship.core.graph_files import save_graph, weight_bytes
from onnxship.core.manifest import Recipe
from onnxship.core.variants import Variant
from onnxship.optimize.exact import graph_file, load_with
from onnxship.quantize.recipes import integer_products, weight_only
from onnxship.quantize.recipes.calibration import Calibration, calibrate
from onnxship.quantize.recipes.folding import fold_factors
from onnxship.quantize.recipes.half import to_half
from onnxship.quantize.recipes.integer_products import FEW_TRANSFERS, QDQ, TANH_GELU, write_products
from onnxship.quantize.recipes.layers import Block, Layer, find_blocks, find_layers, float_bytes
from onnxship.quantize.recipes.learned_scales import keep_learned_scales
from onnxship.quantize.recipes.outliers import score_size, split_off
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.quantize.recipes.shortlist import rescore
from onnxship.quantize.recipes.stored import Stored, store_block
from onnxship.quantize.record import NotApplicable
from onnxship.runtimes.target import Target

SAME_WEIGHTS = {Precision.STATIC: Precision.DYNAMIC, Precision.OUTLIER_AWARE: Precision.PER_TOKEN}
# Below this share of converted weights, a file is a float file under a quantized name.
LEAST_CONVERTED = 0.05
# Most layers' attention scores are within twice the median's. One that picks a single frame is far beyond.
SHARP = 8


class Quantizer:
    """Its graphs refer to weight files in `folder`, so saving one there takes only milliseconds."""

    def __init__(
        self, working: Path, folder: Path, rows: Sequence[Path], threads: int, target: Target
    ) -> None:
        self.folder, self.rows, self._threads = shutil.copytree(working, folder), rows, threads
        graph, self._target = ir.load(graph_file(folder)).graph, target
        self.blocks, self.float_bytes = find_blocks(graph), float_bytes(graph)
        self.check_time: Callable[[], None] = lambda: None
        """Called between slow steps. It raises an exception to stop them when time is up."""
        self._block_of = {name: block for block in self.blocks.values() for name in block.weights}
        self._last: tuple[Plan, ir.Model] | None = None
        self._stored: dict[tuple[str, Precision, bool], dict[str, Stored]] = {}

    @cached_property
    def calibration(self) -> Calibration:
        if not self.rows:
            return Calibration({}, {})
        return calibrate(graph_file(self.folder), self.rows, self._threads, self.check_time)

    def work(self) -> dict[str, float]:
        """Each block's multiplications for one calibration row."""
        uses = {name: seen.positions for name, seen in self.calibration.blocks.items()}
        return {name: block.size / 4 * uses.get(name, 1) for name, block in self.blocks.items()}

    def with_large_tokens(self) -> Iterator[str]:
        """The blocks whose inputs have a few tokens that are far larger than the rest."""
        for name, block in self.blocks.items():
            stored = self._store(block, Precision.PER_TOKEN, gptq=False) if block.kind == "linear" else {}
            if any(weight.has_large_tokens for weight in stored.values()):
                yield name

    def with_sharp_attention(self) -> list[str]:
        """The query, key and value blocks whose scores are far larger than the model's others.

        Rounding moves a score by a share of its size, and the softmax turns that into other weights.
        """
        sizes = {
            name: score_size(block.layers, self.calibration.blocks[name])
            for name, block in self.blocks.items()
            if [layer.features for layer in block.layers] == [block.layers[0].features] * 3
            and name in self.calibration.blocks
        }
        return [name for name, size in sizes.items() if size > SHARP * median(sizes.values())]

    def build(self, plan: Plan) -> ir.Model:
        if self._last is None or self._last[0] != plan:
            self._last = plan, load_with(self.folder, plan.passes, partial(self._apply, plan))
        return self._last[1]

    def size(self, plan: Plan) -> int:
        return weight_bytes(self.build(plan))

    def saved(self, plan: Plan) -> Path:
        """A file to try. The next one takes its place."""
        self.check_time()
        ir.save(self.build(plan), path := self.folder / "trial.onnx")
        return path

    def write(self, variant: Variant, how: Plan | str, path: Path, typical: Sequence[Path]) -> Recipe:
        """A file to release. `how` is a plan, or the name of a recipe that needs none."""
        source = graph_file(self.folder)
        if isinstance(how, Plan):
            model = self.build(how)
            recipe = Recipe(
                name=f"{how.name} in fp16" if variant.half else how.name,
                passes=list(how.passes),
                raised={block: str(precision) for block, precision in how.overrides.items()},
                details={"compensated": how.gptq and bool(self.rows), "calibration_rows": len(self.rows)},
            )
            if variant.half:
                source = self.folder / "whole.onnx"
                ir.save(ShapeInferencePass(strict_mode=False)(model).model, source)
        else:
            model, recipe = ir.load(source), Recipe(name=how)
            if how.startswith("learned scales"):
                keep_learned_scales(model, activations=how == "learned scales")
        if variant.half:
            model, recipe.details["nodes_out_of_range"] = to_half(source, self.rows or typical, self._threads)
        share = 1 - float_bytes(model.graph) / self.float_bytes if self.float_bytes else 0.0
        if variant.lossy and share < LEAST_CONVERTED:
            raise NotApplicable(f"there is next to nothing to quantize: {max(share, 0):.0%} of the weights")
        recipe.converted = share if variant.lossy else None
        save_graph(model, path)
        return recipe

    def _apply(self, plan: Plan, model: ir.Model) -> None:
        qdq, few_transfers = self._target.meets(QDQ), self._target.meets(FEW_TRANSFERS)
        convolutions: dict[Layer, Stored] = {}
        products: dict[tuple[Block, object], dict[Layer, Stored]] = defaultdict(dict)
        every = find_layers(model.graph)
        tables = {layer.name: math.prod(layer.shape) for layer in every if layer.kind == "table"}
        largest_table = max(tables, key=tables.__getitem__, default=None)
        for layer in every:
            block = self._block_of.get(layer.name)
            if block is None or (precision := plan.of(block)) is Precision.FLOAT:
                continue
            if qdq and block.is_tied and precision.multiplies:
                precision = Precision.WEIGHTS  # It would need its activations quantized on the fly.
            stored = self._store(block, precision, plan.gptq)[layer.name]
            if stored.directions and layer.kind == "linear":
                split_off(layer, stored.directions)
            if stored.remainders is not None and layer.kind == "linear":
                rescore(layer, stored)
            if layer.kind == "table" and few_transfers and layer.name != largest_table:
                weight_only.write_restored_table(layer, stored)
            elif layer.kind == "table":
                weight_only.write_lookup(layer, stored, for_gpu=few_transfers)
            elif precision is Precision.WEIGHTS:
                weight_only.write_restored(layer, stored, qdq=qdq)
            elif layer.kind == "convolution":
                convolutions[layer] = stored
            else:
                products[block, layer if layer.kind == "frames" else layer.input][layer] = stored
        for (block, _), layers in products.items():
            if plan.of(block).in_blocks:
                weight_only.write_blocks(layers)
            else:
                write_products(layers, plan.of(block), self.calibration.blocks.get(block.name), self._target)
        if any(plan.of(block).multiplies for block, _ in products) and self._target.meets(TANH_GELU):
            integer_products.approximate_gelu(model)
        if convolutions:
            integer_products.write_convolutions(model.graph, convolutions, self.calibration.ranges)
        tidy(model)
        fold_factors(model.graph)
        tidy(model)

    def _store(self, block: Block, precision: Precision, gptq: bool) -> dict[str, Stored]:
        """Plain int8 weights need no calibration, so they can still be made when time is up."""
        plain = precision is Precision.WEIGHTS and not (gptq or block.is_tied)
        precision = SAME_WEIGHTS.get(precision, precision)
        key = block.name, precision, gptq and not block.is_tied
        if key not in self._stored:
            if not plain:
                self.check_time()
            seen = None if plain else self.calibration.blocks.get(block.name)
            self._stored[key] = store_block(block, precision, seen, key[2], self.folder)
        return self._stored[key]
