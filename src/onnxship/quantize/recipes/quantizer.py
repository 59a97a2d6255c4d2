"""Building the graph for a plan. The calibration and the quantized weights are kept for later plans."""

import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from onnxship.core.graph_editing import tidy
from onnxship.optimize.exact import graph_file, load_with
from onnxship.quantize.recipes import forms, weight_only
from onnxship.quantize.recipes.calibration import Calibration, calibrate
from onnxship.quantize.recipes.integer_products import (
    Quantize,
    dynamically,
    per_token,
    statically,
    write_products,
)
from onnxship.quantize.recipes.layers import Block, Layer, find_blocks, find_layers, float_bytes
from onnxship.quantize.recipes.outliers import split_off
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.quantize.recipes.static_convolutions import integer_values, write_convolutions
from onnxship.quantize.recipes.stored import Stored, store_block
from onnxship.quantize.recipes.tanh_gelu import approximate_gelu
from onnxship.runtimes.target import Target

SAME_WEIGHTS = {Precision.STATIC: Precision.DYNAMIC, Precision.OUTLIER_AWARE: Precision.PER_TOKEN}


class Quantizer:
    """Its graphs refer to weight files in `folder`, so saving one there takes only milliseconds."""

    def __init__(
        self, working: Path, folder: Path, rows: Sequence[Path], threads: int, target: Target
    ) -> None:
        self._target = target
        self.folder, self.rows, self._threads = shutil.copytree(working, folder), rows, threads
        self._graph = ir.load(graph_file(folder)).graph
        self.blocks = find_blocks(self._graph)
        self.float_bytes = float_bytes(self._graph)
        self.check_time: Callable[[], None] = lambda: None
        """Called between slow steps. It raises an exception to stop them when time is up."""
        self._block_of = {name: block for block in self.blocks.values() for name in block.weights}
        self._last: tuple[Plan, ir.Model] | None = None
        self._stored: dict[tuple[str, Precision, bool], dict[str, Stored]] = {}

    @cached_property
    def calibration(self) -> Calibration:
        if not self.rows:
            return Calibration({}, {})
        convolutions = [layer for layer in find_layers(self._graph) if layer.kind == "convolution"]
        ranged = {str(value.name) for value in integer_values(self._graph, convolutions)}
        source = graph_file(self.folder)
        return calibrate(
            source, self.blocks.values(), sorted(ranged), self.rows, self._threads, self.check_time
        )

    def stop_calibrating(self) -> None:
        """Stop checking the time, and skip calibration unless it has already finished."""
        self.check_time = lambda: None
        if "calibration" not in vars(self):
            self.rows = ()

    def with_large_tokens(self) -> Iterator[str]:
        """The blocks whose inputs have a few tokens that are far larger than the rest."""
        for name, block in self.blocks.items():
            stored = self._store(block, Precision.PER_TOKEN, gptq=False) if block.kind == "linear" else {}
            if any(weight.has_large_tokens for weight in stored.values()):
                yield name

    def build(self, plan: Plan) -> ir.Model:
        if self._last is None or self._last[0] != plan:
            self._last = plan, self._apply(plan)
        return self._last[1]

    def _apply(self, plan: Plan) -> ir.Model:
        model = load_with(self.folder, plan.passes)
        qdq, few_transfers = self._target.meets(forms.QDQ), self._target.meets(forms.FEW_TRANSFERS)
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
            if stored.outliers and layer.kind == "linear":
                split_off(layer, stored.outliers)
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
                quantize = self._inputs_of(block, plan.of(block), next(iter(layers.values())))
                write_products(layers, quantize, self._target)
        if any(plan.of(block).multiplies for block, _ in products) and self._target.meets(forms.TANH_GELU):
            approximate_gelu(model)
        if convolutions:
            write_convolutions(model.graph, convolutions, self.calibration.ranges)
        tidy(model)
        return model

    def _inputs_of(self, block: Block, precision: Precision, stored: Stored) -> Quantize:
        # The calibrated range includes the outliers, so it is far too wide once they are split off.
        if precision is Precision.STATIC and not stored.outliers and block.name in self.calibration.blocks:
            return statically(self.calibration.blocks[block.name], stored)
        needs_it = precision is Precision.OUTLIER_AWARE and stored.has_large_tokens
        return per_token if needs_it or precision is Precision.PER_TOKEN else dynamically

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
