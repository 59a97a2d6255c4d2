"""SmoothQuant (Xiao et al., 2023): x W = (x / s) (s W), with a divisor s for the outlier channels of x.

The paper has one strength for all layers, which loses accuracy. Here s = (peak / percentile of the peaks) **
power, and each block takes the pair with the least rounding noise. A step d adds noise in proportion to d^2.
"""

from collections.abc import Sequence

import numpy as np

from onnxship.core.tensors import Array
from onnxship.quantize.recipes.calibration import Activations

# The percentile of the channels' peaks above which they are scaled down, and by how much of the excess.
STRENGTHS = ((50, 0.5), (95, 0.5), (95, 0.8), (99.5, 1.0))
# SmoothQuant costs one more pass over the activations, so it must cut the noise to this share.
WORTHWHILE = 0.6
MOST_ROWS = 256


def smoothquant_divisors(seen: Activations, weights: Sequence[Array], peak: int) -> Array | None:
    """What to divide each input channel by. None if that would gain little."""
    rows = np.abs(np.concatenate([weight[:: len(weight) // MOST_ROWS + 1] for weight in weights]))
    rows = rows.reshape(len(rows), -1, len(seen.mean))
    energy, largest = np.square(rows).sum(axis=(0, 1)), rows.max(axis=1)

    def noise(divisors: Array) -> float:
        spans = (seen.high / divisors).max(axis=1).clip(min=0) - (seen.low / divisors).min(axis=1).clip(max=0)
        of_inputs = np.square(spans / 255).mean() * (energy @ np.square(divisors))
        steps = (largest * divisors).max(axis=1) / peak
        of_weights = np.square(steps).sum() * rows.shape[1] * (seen.variance / np.square(divisors)).sum()
        return float(of_inputs + of_weights)

    peaks = np.sqrt(np.square(np.maximum(seen.high, -seen.low)).mean(axis=0)) + np.float32(1e-20)
    options = [(peaks / np.percentile(peaks, share)).clip(1, 1e4) ** power for share, power in STRENGTHS]
    best = min(options, key=noise)
    return best.astype(np.float32) if noise(best) < WORTHWHILE * noise(np.ones_like(best)) else None
