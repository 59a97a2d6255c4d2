"""Intervals and bounds. Rows are the independent units, and every draw is seeded."""

import math
from collections.abc import Callable

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array

DRAWS = 1000
Z = 1.959964


def ratio(counts: Array) -> float:
    """The first column's sum over the second's."""
    hits, total = counts.sum(axis=0)
    return float(hits / total) if total else 0.0


def mean(values: Array) -> float:
    return float(values.mean())


def rate_interval(counts: Array) -> tuple[float, float]:
    """A 95% interval for `ratio(counts)`.

    Wilson's is too narrow when a row's tokens err together, and the bootstrap collapses at 0 and 1,
    so rows with several units get the wider of the two.
    """
    rate, total = min(ratio(counts), 1), max(float(counts[:, 1].sum()), 1)
    centre = rate + Z**2 / (2 * total)
    reach = Z * np.sqrt(rate * (1 - rate) / total + Z**2 / (4 * total**2))
    low, high = (float(np.clip((centre + side * reach) / (1 + Z**2 / total), 0, 1)) for side in (-1, 1))
    if counts[:, 1].max() <= 1:
        return low, high
    hits, totals = resampled_sums(counts).T
    resampled = middle_of(np.divide(hits, totals, out=np.zeros(DRAWS), where=totals > 0))
    return min(low, resampled[0]), max(high, resampled[1])


def effective_count(counts: Array) -> int:
    """The units of `ratio(counts)` over the design effect of their rows (Korn and Graubard, 1998)."""
    rate, total = ratio(counts), counts[:, 1].sum()
    by_row = np.square(counts[:, 0] - rate * counts[:, 1]).sum()
    independent = total * rate * (1 - rate)
    return max(round(total * independent / by_row), 1) if 0 < independent < by_row else int(total)


def upper_bound(rate: float, units: Array) -> Array:
    """The one-sided 95% bound of Clopper and Pearson, for a `rate` seen on each number of `units`."""
    from scipy.special import betaincinv

    return betaincinv(rate * units + 1, (1 - rate) * units, 0.95) if rate < 1 else np.ones(units.shape)


def bootstrap_interval(metric: Callable[[Array], float], counts: Array) -> tuple[float, float]:
    """`metric` takes a matrix with one line of counts a row."""
    return middle_of(np.array([metric(counts[rows]) for rows in _resampled_rows(len(counts))]))


def resampled_sums(counts: Array) -> Array:
    """For a metric of the columns' sums, these give its bootstrap without a call for each draw."""
    return counts[_resampled_rows(len(counts))].sum(axis=1)


def middle_of(values: Array) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def _resampled_rows(rows: int) -> Array:
    return np.random.default_rng(0).integers(rows, size=(DRAWS, rows))


def limit_in_interval(check: Figure) -> bool:
    """Whether other rows of the same kind might well have given the opposite verdict."""
    if check.interval is None or check.limit is None:
        return False
    return check.interval[0] < check.limit < check.interval[1]


def times_the_rows(check: Figure) -> float:
    """How many times the rows would narrow the interval, with their root, until the limit lies outside it."""
    assert check.interval and check.value is not None and check.limit is not None
    reach, gap = check.interval[check.limit > check.value] - check.value, check.limit - check.value
    if abs(gap) < 1e-9:
        return math.inf
    # Without a single miss, the interval narrows with the rows themselves.
    if check.value in (0, 1):
        return reach * (1 - abs(gap)) / (gap * (1 - abs(reach)))
    return (reach / gap) ** 2


def rank_correlation(pairs: Array) -> float:
    """Spearman's, between two columns. A constant column correlates with nothing."""
    first, second = _ranks(pairs[:, 0]), _ranks(pairs[:, 1])
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0


def _ranks(values: Array) -> Array:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]
