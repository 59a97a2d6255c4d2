"""Activation-aware scaling for 4-bit weights, after AWQ (Lin et al., 2023).

The weights of a block share one step. A channel with large inputs gets larger weights, and so relatively
finer steps, and its input is divided to match. The expected error is least when the divisor is the root of
the input's size over the weights', so no strength has to be searched for. The power is taken a little lower,
since GPTQ also favours those channels: divisor = (input's size / weights' size) ** STRENGTH.
"""

from collections.abc import Sequence

import numpy as np

from onnxship.core.tensors import Array

STRENGTH = 0.4
# A channel that is quiet on the few calibration rows may not be on others.
FLOOR = 0.1
# Scaling may cost a pass over the activations, so it must cut the expected error to this share.
WORTHWHILE = 0.98


def awq_divisors(variance: Array, weights: Sequence[Array]) -> Array | None:
    """`variance` is that of each input channel. None if scaling would gain little."""
    energy = sum(np.einsum("rk,rk->k", rows, rows) for rows in weights)
    of_inputs, of_weights = (
        size + FLOOR * np.median(size) + 1e-12 for size in (np.sqrt(variance), np.sqrt(energy))
    )
    divisors = (of_inputs / of_weights) ** STRENGTH
    before, after = (np.linalg.norm(of_inputs / it) * np.linalg.norm(of_weights * it) for it in (1, divisors))
    return (divisors / np.median(divisors)).astype(np.float32) if after < WORTHWHILE * before else None
