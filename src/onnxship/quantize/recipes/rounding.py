"""Turning weights into integers. A weight has one row for each output feature."""

import numpy as np

from onnxship.core.tensors import Array

BLOCK = 32
WIDE_BLOCK = 64
"""For 8 bits, where it divides a row. Their products are a sixth faster so, and err hardly more."""
COLUMNS_AT_ONCE = 64
WEIGHTS_AT_ONCE = 1 << 16
STRETCHES = (0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15)
# GPTQ's damping is high because the calibration rows are few. At 0.1, MiniLM calibrated on short texts had
# three times the error on long ones.
DAMPING = 0.4
# x86 without VNNI adds the uint8 x int8 products of inputs 0 and 1, 2 and 3, and so on in 16 bits, which
# hold 255 * 128. Two large weights are seldom neighbours, so a limit on each pair's sum leaves almost 8 bits.
PAIR_LIMIT = 128
# A convolution's kernel reorders the weights, so any two of them may form a pair.
SAFE_PEAK, FULL_PEAK = PAIR_LIMIT // 2, 127


def row_scales(rows: Array, peak: int) -> Array:
    scales = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / np.float32(peak)
    return np.where(scales < np.finfo(np.float32).tiny, np.float32(1), scales)


def pair_scales(rows: Array) -> Array:
    """Scales under which no pair of weights exceeds `PAIR_LIMIT`, even if both are rounded up."""
    sums = rows[:, :-1:2] + rows[:, 1::2]
    extremes = [extreme(it, axis=1, initial=0) for it in (rows, sums) for extreme in (np.min, np.max)]
    return row_scales(np.stack(extremes, axis=1), PAIR_LIMIT - 1)


def limit_pairs(integers: Array) -> None:
    """GPTQ moves a weight by several steps, which can take its pair over `PAIR_LIMIT`."""
    first, second = integers[:, :-1:2].astype(np.int16), integers[:, 1::2]
    second[:] = (first + second).clip(-PAIR_LIMIT, PAIR_LIMIT) - first


def block_scales(rows: Array, bits: int, importance: Array, width: int = BLOCK) -> Array:
    """A scale for every `width` weights, signed so that the largest weight maps to the lowest integer.

    There is one more negative integer than positive. With 4 bits, nearby scales are tried too, since
    clipping the largest weight a little is often better for all the others. Each is then fitted
    to its integers.
    """
    half, step, chosen = 1 << bits - 1, WEIGHTS_AT_ONCE // rows.shape[1] + 1, []
    emphasis = np.tile(importance, step).reshape(-1, width).T.copy()
    for start in range(0, len(rows), step):
        blocks = rows[start : start + step].reshape(-1, width).T.copy()  # numpy is slow along a short axis.
        low, high = blocks.min(axis=0), blocks.max(axis=0)
        largest = _as_half(np.where(high > -low, high, low) / -half)
        chosen.append(largest if bits > 4 else _best_fit(blocks, largest, emphasis[:, : len(largest)]))
    return np.concatenate(chosen).reshape(len(rows), -1)


def _best_fit(blocks: Array, plain: Array, emphasis: Array) -> Array:
    """Of the scales near the `plain` ones, those with the least weighted error. A block is a column."""
    best, explained, scaled = plain, np.zeros_like(plain), blocks / plain
    for stretch in STRETCHES:
        integers = np.rint(scaled * stretch).clip(-8, 7)
        weighted = integers * emphasis
        overlap, size = np.einsum("kb,kb->b", weighted, scaled), np.einsum("kb,kb->b", weighted, integers)
        fit = overlap / np.maximum(size, np.finfo(np.float32).tiny)
        best = np.where(fit * overlap > explained, fit * plain, best)
        explained = np.fmax(fit * overlap, explained)
    return _as_half(best)


def to_integers(rows: Array, scales: Array, low: int, high: int, inputs: Array | None) -> Array:
    """Round to the nearest or, given `inputs`, with GPTQ. `scales` has one column, or one for each block."""
    if inputs is not None:
        return _gptq(rows, scales, low, high, inputs)
    scaled = rows.reshape(*scales.shape, -1) / scales[..., None]
    return np.rint(scaled, out=scaled).clip(low, high, out=scaled).astype(np.int8).reshape(rows.shape)


def _gptq(rows: Array, scales: Array, low: int, high: int, inputs: Array) -> Array:
    """GPTQ (Frantar et al., 2022): round column by column, and let the later ones make up for the error.

    It lowers |X (W - Q)'|^2 for the `inputs` X. With X'X = L L', a column is rounded from its weights plus
    the errors so far, weighted by L over its diagonal. That is GPTQ's result without an inverse, as the
    LDLQ of Chee et al. (2023) shows.
    """
    energy = np.square(inputs).sum(axis=0)
    order = np.argsort(energy, kind="stable")
    ordered = inputs[:, order]
    gram = ordered.T @ ordered
    damping = DAMPING * (energy[order] + np.median(energy)) + 1e-6 * energy.max() + 1e-30
    gram[np.diag_indices_from(gram)] += damping
    factor = np.linalg.cholesky(gram)
    # Reversed, the strongest inputs come first, and a column corrects only for those before it.
    feedback, order = np.ascontiguousarray((factor / np.diag(factor))[::-1, ::-1].T), order[::-1]
    columns, steps = np.ascontiguousarray(rows.T[order]), np.ascontiguousarray(scales.T)
    width = rows.shape[1] // scales.shape[1]
    integers = np.empty(columns.shape, np.int8)
    for start in range(0, len(order), COLUMNS_AT_ONCE):
        # Once a column is rounded, `columns` holds its rounding error.
        batch = slice(start, start + COLUMNS_AT_ONCE)
        for column, target in enumerate(columns[batch] + feedback[batch, :start] @ columns[:start], start):
            step = steps[order[column] // width]
            corrected = target + feedback[column, start:column] @ columns[start:column]
            rounded = np.rint(corrected / step).clip(low, high)
            integers[order[column]] = rounded
            columns[column] -= rounded * step
    return integers.T


def _as_half(scales: Array) -> Array:
    """Scales are stored in fp16, so they are rounded before the weights are."""
    limits = np.finfo(np.float16)
    sizes = np.abs(scales).clip(limits.smallest_subnormal, limits.max)
    return np.copysign(sizes, scales).astype(np.float16).astype(np.float32)
