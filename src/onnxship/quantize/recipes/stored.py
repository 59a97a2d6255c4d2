"""A block's weights at one precision, worked out once and kept on disk for every trial."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import array_of
from onnxship.core.tensors import Array
from onnxship.quantize.recipes import outliers, rounding
from onnxship.quantize.recipes.calibration import Activations
from onnxship.quantize.recipes.layers import Block, Layer
from onnxship.quantize.recipes.precisions import Precision

SMALLEST_ON_DISK = 4096
# A token of this many times the usual size costs the others more than one of their eight bits.
LARGE_TOKEN = 2.5
FINE_STEPS = 254
"""Into so many parts a second int8 divides one step of the first."""


@dataclass(frozen=True)
class Stored:
    integers: ir.TensorProtocol
    scales: Array
    shift: Array | None
    """Bias correction (Nagel et al., 2019): what rounding takes away from the output for the mean input."""
    divisors: Array | None = None
    """SmoothQuant's or AWQ's divisor for each input channel."""
    by_row: bool = True
    """Whether the integers have a row for each output feature. Otherwise they have a column."""
    directions: outliers.Directions | None = None
    rotated: bool = False
    """Whether the input needs the Hadamard rotation, after SmoothQuant."""
    has_large_tokens: bool = False
    """Whether a few tokens are so large that one scale for all would leave the others few steps."""
    remainders: ir.TensorProtocol | None = None
    """For a tied head that scores a shortlist again: what rounding left of each weight, in `FINE_STEPS`."""


def on_disk(folder: Path, name: str, array: Array) -> ir.TensorProtocol:
    """A tensor with a file of its own in `folder`, which any graph saved there can use without a copy."""
    tensor = ir.tensor(np.asarray(array, order="C"), name=name)
    if array.nbytes < SMALLEST_ON_DISK:  # Shape inference cannot read what lies in another file.
        return tensor
    return ir.external_data.convert_tensors_to_external([tensor], folder, f"{uuid4().hex}.bin")[0]


def store_block(
    block: Block, precision: Precision, seen: Activations | None, gptq: bool, folder: Path
) -> dict[str, Stored]:
    """Quantize the block's weights, and give each under its name."""
    if block.is_tied:
        return {name: _store_tied(layer, precision, seen, folder) for name, layer in block.weights.items()}
    weights = {name: layer.rows for name, layer in block.weights.items()}
    multiplies = precision.multiplies
    divisors, rotated, large_tokens = _scaling(block, precision, seen, list(weights.values()))
    # Windows of sound differ a thousandfold in loudness. Each has its own scale, so each counts the same, and
    # a bias that corrects for the mean one would drown the quiet ones.
    by_window = block.kind == "frames" and precision is Precision.EQUALIZED
    stored = {}
    for name, layer in block.weights.items():
        rows = _transformed(weights.pop(name), None if divisors is None else 1 / divisors, rotated)
        inputs = shift = None
        if seen and gptq and not layer.is_grouped:
            inputs = _transformed(seen.sample(rows.shape[1]), divisors, rotated)
            if by_window:
                inputs /= rounding.row_scales(inputs, 1)[:, None]
            else:
                inputs -= inputs.mean(axis=0)  # Bias correction already covers the mean.
        integers, scales, laid_out = _rounded(layer, rows, precision, inputs)
        as_columns = layer.kind == "linear" or (multiplies and layer.kind == "frames")
        by_row = precision.in_blocks or not as_columns
        if multiplies and layer.kind == "convolution":
            laid_out = laid_out.reshape(layer.shape)
        if by_window:
            shift = np.zeros(len(rows), np.float32)  # ONNX Runtime fuses a GELU behind an Add, and not a Mul.
        elif seen:
            shift = _shift(layer, rows, integers, scales, _transformed(seen.mean, divisors, rotated))
        label = f"{name}.{precision.name.lower()}" + (".gptq" if gptq else "")
        tensor = on_disk(folder, label, laid_out if by_row else laid_out.T)
        stored[name] = Stored(
            tensor, scales, shift, divisors, by_row, rotated=rotated, has_large_tokens=large_tokens
        )
    return stored


class Scaling(NamedTuple):
    """What is done to a block's input before it is quantized. See `Stored`."""

    divisors: Array | None = None
    rotated: bool = False
    has_large_tokens: bool = False


def _scaling(block: Block, precision: Precision, seen: Activations | None, weights: list[Array]) -> Scaling:
    if seen is None or block.kind == "convolution":
        return Scaling()
    channels = len(seen.mean)
    if precision is Precision.BLOCKS_4:
        return Scaling(outliers.awq_divisors(seen.variance, weights))
    if precision is Precision.EQUALIZED:
        # A convolution's input is large, and once it is rotated, another pass over it gains little.
        divisors = (
            outliers.equalizing_divisors(seen.sample(channels), weights) if block.kind == "linear" else None
        )
        return Scaling(divisors, rotated=channels % outliers.GROUP == 0)
    divisors = outliers.smoothquant_divisors(seen, weights) if precision.multiplies else None
    if precision is not Precision.PER_TOKEN or block.kind != "linear":
        return Scaling(divisors)
    tokens = _transformed(seen.sample(channels), divisors, rotated=False)
    rotated = outliers.is_worth_rotating(tokens)
    peaks = np.abs(outliers.rotate(tokens) if rotated else tokens).max(axis=1)
    return Scaling(divisors, rotated, has_large_tokens=bool(peaks.max() > LARGE_TOKEN * np.median(peaks)))


def _transformed(vectors: Array, divisors: Array | None, rotated: bool) -> Array:
    smoothed = vectors if divisors is None else vectors / np.resize(divisors, vectors.shape[-1])
    return outliers.rotate(smoothed) if rotated else smoothed


def _store_tied(layer: Layer, precision: Precision, seen: Activations | None, folder: Path) -> Stored:
    """A tied table is rounded to the nearest and laid out by row, as its lookups need."""
    rows, directions, divisors = layer.rows, None, None
    if precision is Precision.EQUALIZED:
        whole, scales, _ = _rounded(layer, rows, precision, None)
        fine = np.rint((rows / scales - whole) * FINE_STEPS).astype(np.int8)
        integers, remainders = (
            on_disk(folder, f"{layer.name}.{it}", own) for it, own in (("high", whole), ("low", fine))
        )
        return Stored(integers, scales, shift=None, remainders=remainders)
    if seen:
        inputs = seen.sample(rows.shape[1])
        if (axes := outliers.main_axes(inputs, 4 if precision is Precision.BLOCKS_4 else 8)) is not None:
            weights = on_disk(folder, f"{layer.name}.outliers", (rows @ axes).T.astype(np.float16))
            directions, inputs = outliers.Directions(axes, weights), inputs - inputs @ axes @ axes.T
        if precision is Precision.BLOCKS_4:
            divisors = outliers.awq_divisors(np.square(inputs).mean(axis=0), [rows])
            rows = rows if divisors is None else rows * divisors
    _, scales, laid_out = _rounded(layer, rows, precision, None)
    integers = on_disk(folder, f"{layer.name}.{precision.name.lower()}", laid_out)
    return Stored(integers, scales, shift=None, divisors=divisors, directions=directions)


def corrected_bias(layer: Layer, stored: Stored) -> Array | None:
    bias = None if layer.bias is None else array_of(layer.bias)
    return bias if stored.shift is None else stored.shift + (0 if bias is None else bias)


def _rounded(
    layer: Layer, rows: Array, precision: Precision, inputs: Array | None
) -> tuple[Array, Array, Array]:
    """The integers, the scales and the integers as they are stored."""
    if precision.in_blocks:
        return _in_blocks(rows, 4 if precision is Precision.BLOCKS_4 else 8, inputs)
    in_pairs = precision.multiplies and layer.kind != "convolution"
    peak = rounding.SAFE_PEAK if precision.multiplies and not in_pairs else rounding.FULL_PEAK
    scales = (rounding.pair_scales(rows) if in_pairs else rounding.row_scales(rows, peak))[:, None]
    integers = rounding.to_integers(rows, scales, -peak, peak, inputs)
    if in_pairs:
        rounding.limit_pairs(integers)
    return integers, scales, integers


def _in_blocks(rows: Array, bits: int, inputs: Array | None) -> tuple[Array, Array, Array]:
    """The integers, the scales and the bytes as MatMulNBits takes them."""
    width = rounding.WIDE_BLOCK if bits == 8 and rows.shape[1] % rounding.WIDE_BLOCK == 0 else rounding.BLOCK
    padding, half = ((0, 0), (0, -rows.shape[1] % width)), 1 << bits - 1
    rows, inputs = np.pad(rows, padding), None if inputs is None else np.pad(inputs, padding)
    importance = np.ones(rows.shape[1], np.float32)
    if inputs is not None:
        importance = np.sqrt(np.square(inputs).mean(axis=0))
    scales = rounding.block_scales(rows, bits, importance + importance.mean(), width)
    integers = rounding.to_integers(rows, scales, -half, half - 1, inputs)
    unsigned = (integers.astype(np.uint8) + np.uint8(half)).reshape(*scales.shape, width)
    return integers, scales, unsigned[..., ::2] | unsigned[..., 1::2] << 4 if bits == 4 else unsigned


def _shift(layer: Layer, rows: Array, integers: Array, scales: Array, mean: Array) -> Array:
    restored = (integers.reshape(*scales.shape, -1) * scales[..., None]).reshape(len(rows), -1)
    lost = rows - restored[:, : rows.shape[1]]
    if layer.kind != "convolution":
        return lost @ np.resize(mean, rows.shape[1])
    groups = layer.node.attributes.get_int("group", 1)
    per_channel = lost.reshape(groups, len(rows) // groups, len(mean) // groups, -1).sum(axis=-1)
    return np.einsum("goc,gc->go", per_channel, mean.reshape(groups, -1)).ravel()
