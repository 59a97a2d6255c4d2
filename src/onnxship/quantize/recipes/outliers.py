"""Finding the outliers that magnify a layer's rounding errors, and the ways to keep them from it."""

from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, append_to, array_of
from onnxship.core.tensors import Array
from onnxship.quantize.recipes.calibration import Activations
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.rounding import SAFE_PEAK

# The percentile of the channels' peaks above which they are scaled down, and by how much of the excess.
SMOOTHINGS = ((50, 0.5), (95, 0.5), (95, 0.8), (99.5, 1.0))
AWQ_STRENGTH = 0.4
# Each channel counts as larger by this share of the median one.
FLOOR = 0.1
# Each costs a pass over the activations, so it must cut the noise, the error or a token's peak to this share.
WORTH_SMOOTHING, WORTH_AWQ, WORTH_ROTATING = 0.6, 0.98, 0.7
MOST_ROWS, MOST_TOKENS = 256, 512
GROUP = 32
# Symmetric and orthonormal, so it is its own inverse.
HADAMARD = (reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5) / np.sqrt(GROUP)).astype(np.float32)
MOST_DIRECTIONS, FEATURES_PER_DIRECTION = 16, 32
LEAST_ENERGY = {4: 0.3, 8: 0.75}
"""By the weights' bits. A thin product takes two passes over the logits, so at 8 it must halve the error."""


def smoothquant_divisors(seen: Activations, weights: Sequence[Array]) -> Array | None:
    """SmoothQuant (Xiao et al., 2023): s in x W = (x / s) (s W). None if it would gain little.

    The paper has one strength for all layers, which loses accuracy. Here s = (peak / percentile of the peaks)
    ** power, and each block takes the pair with the least rounding noise. That of a step d grows with d^2.
    """
    rows = np.abs(np.concatenate([weight[:: len(weight) // MOST_ROWS + 1] for weight in weights]))
    rows = rows.reshape(len(rows), -1, len(seen.mean))
    energy, largest = np.square(rows).sum(axis=(0, 1)), rows.max(axis=1)

    def noise(divisors: Array) -> float:
        spans = (seen.high / divisors).max(axis=1).clip(min=0) - (seen.low / divisors).min(axis=1).clip(max=0)
        of_inputs = np.square(spans / 255).mean() * (energy @ np.square(divisors))
        steps = (largest * divisors).max(axis=1) / SAFE_PEAK
        of_weights = np.square(steps).sum() * rows.shape[1] * (seen.variance / np.square(divisors)).sum()
        return float(of_inputs + of_weights)

    peaks = np.sqrt(np.square(np.maximum(seen.high, -seen.low)).mean(axis=0)) + np.float32(1e-20)
    options = [(peaks / np.percentile(peaks, share)).clip(1, 1e4) ** power for share, power in SMOOTHINGS]
    best = min(options, key=noise)
    return best.astype(np.float32) if noise(best) < WORTH_SMOOTHING * noise(np.ones_like(best)) else None


def equalizing_divisors(inputs: Array, weights: Sequence[Array]) -> Array:
    """SmoothQuant at its even strength, for `inputs` that are then rotated and get a scale for each token.

    After a rotation, both sides' steps follow their length and not their largest value. The noise is then in
    proportion to |x / s| |s W|, which is least when s is the root of a channel's size over its weights'.
    The size is the fourth root of the fourth moment, for a channel that is seldom large.
    """
    sizes = np.square(np.square(inputs)).mean(axis=0) ** 0.25, _column_lengths(weights)
    of_inputs, of_weights = map(_floored, sizes)
    divisors = np.sqrt(of_inputs / of_weights)
    return (divisors / np.median(divisors)).astype(np.float32)


def _column_lengths(weights: Sequence[Array]) -> Array:
    return np.sqrt(sum(np.einsum("rk,rk->k", rows, rows) for rows in weights))


def _floored(sizes: Array) -> Array:
    """A channel that is quiet on the few calibration rows may not be on others."""
    return sizes + FLOOR * np.median(sizes) + 1e-12


def awq_divisors(variance: Array, weights: Sequence[Array]) -> Array | None:
    """Activation-aware scales for 4-bit weights, after AWQ (Lin et al., 2023). None if they gain little.

    The weights of a block share one step. A channel whose inputs have a large `variance` gets larger weights,
    and so relatively finer steps, and its input is divided to match. The expected error is least when the
    divisor is the root of the input's size over the weights', so no strength has to be searched for. The
    power is taken a little lower, since GPTQ also favours those channels.
    """
    of_inputs, of_weights = _floored(np.sqrt(variance)), _floored(_column_lengths(weights))
    divisors = (of_inputs / of_weights) ** AWQ_STRENGTH
    before, after = (np.linalg.norm(of_inputs / it) * np.linalg.norm(of_weights * it) for it in (1, divisors))
    return (divisors / np.median(divisors)).astype(np.float32) if after < WORTH_AWQ * before else None


def rotate(rows: Array) -> Array:
    """A Hadamard rotation, as in QuaRot (Ashkboos et al., 2024): x W = (x H) (H W).

    SmoothQuant helps where the same channels are always large. After a gate or a GELU, each token has large
    values in channels of its own. The rotation spreads each of them over a group of channels.
    """
    return (rows.reshape(-1, GROUP) @ HADAMARD).reshape(rows.shape)


def is_worth_rotating(inputs: Array) -> bool:
    if inputs.shape[1] % GROUP:
        return False
    some = inputs[:: len(inputs) // MOST_TOKENS + 1]
    before, after = (np.median(np.abs(tokens).max(axis=1)) for tokens in (some, rotate(some)))
    return bool(after < WORTH_ROTATING * before)


def write_rotation(writer: Writer, given: ir.Value) -> ir.Value:
    """A decoder takes no encoder states after its first step, so a zero in the shape must mean zero."""
    rotated = writer.MatMul(writer.Reshape(given, [-1, GROUP]), HADAMARD)
    return writer.Reshape(rotated, writer.Shape(given), allowzero=1)


def score_size(layers: Sequence[Layer], seen: Activations) -> float:
    """The spread of attention's scores, q k / sqrt(d). Of the three `layers`, any two may give q and k."""
    inputs = seen.sample(len(seen.mean))
    some = inputs[:: len(inputs) // MOST_TOKENS + 1]
    outputs = [some @ layer.rows.T + (array_of(layer.bias) if layer.bias else 0) for layer in layers]
    # What all keys share moves all scores alike, which the softmax ignores.
    squares = (np.square(q).mean(axis=0) @ k.var(axis=0) / k.shape[1] for q, k in permutations(outputs, 2))
    return float(np.sqrt(max(squares)))


class Directions(NamedTuple):
    """The few directions along which most of a tied head's input lies. They multiply every rounding error.

    A head that is also the embedding table can use neither SmoothQuant nor GPTQ, since the lookups read the
    same integers. So these directions get a thin float product, and the integers see only the rest.
    """

    axes: Array
    """[input features, directions], orthonormal."""
    weights: ir.TensorProtocol
    """[directions, output features], in fp16."""


def main_axes(inputs: Array, bits: int) -> Array | None:
    """The main directions of `inputs`. None if they hold too little of the energy to be worth a product."""
    count = min(MOST_DIRECTIONS, inputs.shape[1] // FEATURES_PER_DIRECTION)
    energies, directions = np.linalg.eigh(inputs.T.astype(float) @ inputs)
    if energies[::-1][:count].sum() <= LEAST_ENERGY[bits] * energies.sum():
        return None
    return np.ascontiguousarray(directions[:, -count:], np.float32)


def split_off(layer: Layer, directions: Directions) -> None:
    """Take the outlier directions out of the layer's input, and add their float product to its output."""
    writer, end = Writer(layer.node), layer.end
    along = writer.MatMul(layer.input, directions.axes)
    rest = writer.Sub(layer.input, writer.MatMul(along, np.ascontiguousarray(directions.axes.T)))
    layer.node.replace_input_with(0, rest)
    exact = writer.MatMul(along, writer.to_float(directions.weights))
    append_to(end, "Add", exact)
