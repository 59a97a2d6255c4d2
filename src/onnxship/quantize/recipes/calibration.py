"""Calibration: statistics of a graph's activations on the tuning rows, gathered once for all trials."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from onnxship.core.tensors import Array
from onnxship.quantize.recipes.layers import Layer, find_blocks, find_layers
from onnxship.runtimes.activations import watch

MOST_INPUTS, MOST_VALUES = 4096, 200_000
Ranges = dict[str, tuple[float, float]]
"""For each value's name, the clipping range with the least error in 8 bits."""


class Activations(NamedTuple):
    """Statistics of a block's inputs."""

    low: Array
    high: Array
    """Each channel's bounds in each case."""
    mean: Array
    variance: Array
    positions: float
    """How often the block's weights are used in one case."""
    sample_file: Path

    def sample(self, features: int) -> Array:
        """Some of the vectors that the weights were multiplied with."""
        return np.fromfile(self.sample_file, np.float32).reshape(-1, features)


class Calibration(NamedTuple):
    blocks: dict[str, Activations]
    ranges: Ranges


def calibrate(source: Path, cases: Sequence[Path], threads: int, on_case: Callable[[], None]) -> Calibration:
    """Each case is summarized as it is run and the samples go to disk, so memory does not grow."""
    graph = ir.load(source).graph
    convolutions = [layer for layer in find_layers(graph) if layer.kind == "convolution"]
    ranged = sorted({str(value.name) for value in integer_values(graph, convolutions)})
    layers = {
        name: list({layer.input: layer for layer in block.layers if layer.kind != "table"}.values())
        for name, block in find_blocks(graph).items()
        if block.kind != "table"
    }
    names = {*ranged, *(str(layer.input.name) for own in layers.values() for layer in own)}
    files = {name: source.with_name(f"inputs-{number}.bin") for number, name in enumerate(layers)}
    random, summaries = np.random.default_rng(0), defaultdict(list)
    values: dict[str, list[Array]] = defaultdict(list)
    for file in files.values():
        file.write_bytes(b"")
    for seen in watch(source, sorted(names), cases, threads):
        on_case()
        for name, own in layers.items():
            for layer in (layer for layer in own if seen[str(layer.input.name)].size):
                summaries[name].append(_summary(layer, given := seen[str(layer.input.name)]))
                if not layer.is_grouped:
                    vectors = _vectors(layer, given, random, MOST_INPUTS // len(cases) // len(own) + 1)
                    with files[name].open("ab") as sample:
                        vectors.tofile(sample)
        for name in (name for name in ranged if seen[name].size):
            flat = seen[name].ravel()
            count = max(2, min(flat.size, MOST_VALUES // len(cases)))
            values[name].append(flat[random.integers(flat.size, size=count)])
            values[name][-1][:2] = flat.min(), flat.max()
    return Calibration(
        blocks={name: _joined(summaries[name], len(cases), files[name]) for name in summaries},
        ranges={name: best_range(np.concatenate(parts)) for name, parts in values.items()},
    )


def integer_values(graph: ir.Graph, layers: Collection[Layer]) -> dict[ir.Value, ir.Value]:
    """The values to hold in 8 bits, each mapped to the value whose calibrated range it uses."""
    convolutions = {layer.node for layer in layers}
    held = {layer.input: layer.input for layer in layers}
    for node in graph:
        if node in convolutions or (node.op_type == "Add" and all(value in held for value in node.inputs)):
            activated = _activated(node.outputs[0])
            held[activated] = activated
        elif node.op_type == "MaxPool" and node.inputs[0] in held and node.inputs[0] is not None:
            held[node.outputs[0]] = held[node.inputs[0]]
    return held


def _activated(value: ir.Value) -> ir.Value:
    """The output of the ReLU or Clip after `value`, if any. Quantizing to its range does the clipping."""
    following = value.consumers()
    clipped = len(following) == 1 and following[0].op_type in ("Relu", "Clip") and not value.is_graph_output()
    return following[0].outputs[0] if clipped else value


def best_range(values: Array) -> tuple[float, float]:
    """The range with the least squared error. Clipping outliers makes the steps finer for the rest.

    The error is that of clipping, plus step^2 / 12 for each value that is rounded (Banner et al., 2019).
    """
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)

    def loss(share: float) -> float:
        outside = values - values.clip(share * low, share * high)
        return float(outside @ outside + np.count_nonzero(values) * (share * (high - low) / 255) ** 2 / 12)

    share = min(np.geomspace(0.1, 1, 24), key=loss)
    return share * low, share * high


def _summary(layer: Layer, given: Array) -> tuple[Array, ...]:
    channel = given.ndim - 1 if layer.kind == "linear" else 1
    others = tuple(axis for axis in range(given.ndim) if axis != channel)
    positions = given.size / given.shape[channel]
    strides = np.prod(layer.node.attributes.get_ints("strides", [1]))
    sums = given.sum(axis=others), np.square(given).sum(axis=others)
    return given.min(axis=others), given.max(axis=others), *sums, np.array([positions, positions / strides])


def _joined(summaries: list[tuple[Array, ...]], cases: int, sample_file: Path) -> Activations:
    low, high, sums, squares, counts = map(np.stack, zip(*summaries, strict=True))
    positions, uses = counts.sum(axis=0)
    mean = (sums.sum(axis=0, dtype=float) / positions).astype(np.float32)
    variance = (squares.sum(axis=0, dtype=float) / positions - mean**2).clip(min=0).astype(np.float32)
    return Activations(low, high, mean, variance, uses / cases, sample_file)


def _vectors(layer: Layer, given: Array, random: np.random.Generator, most: int) -> Array:
    if layer.kind == "linear":
        vectors = given.reshape(-1, given.shape[-1])
        return vectors[random.permutation(len(vectors))[:most]]
    window, patches = layer.shape[2:], given[random.integers(len(given))]
    padded = np.pad(patches, [(0, 0), *((size // 2, size // 2) for size in window)])
    windows = sliding_window_view(padded, window, axis=tuple(range(1, padded.ndim)))
    grid = windows.shape[1 : padded.ndim]
    places = np.unravel_index(random.permutation(math.prod(grid))[:most], grid)
    chosen = np.moveaxis(windows, 0, len(grid))[places]
    chosen = chosen.swapaxes(1, 2) if layer.kind == "frames" else chosen
    return chosen.reshape(len(chosen), -1)
