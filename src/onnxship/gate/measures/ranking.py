"""How well a reranker orders the candidates of each query, against their labels.

A line of `rows` holds a pair's score, its label, and a number that stands for its query.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxship.core.tensors import Array
from onnxship.gate.measures.base import LabelMetric
from onnxship.gate.statistics import bootstrap_interval, mean

DEPTH = 10
FEWEST_QUERIES = 5


@dataclass(frozen=True)
class RankingMetric(LabelMetric):
    """The mean of a value for each query."""

    unit: str = "queries"
    of_query: Callable[[Array], float] = mean
    """From a query's labels, in the order of their pairs' scores."""

    @classmethod
    def of(cls, name: str, of_query: Callable[[Array], float]) -> "RankingMetric":
        return cls(name, lambda rows: mean(_by_query(rows, of_query)), of_query=of_query)

    def count(self, counts: Array) -> int:
        """In pairs that were not made for ranking, a few first texts repeat by accident."""
        queries = len(_by_query(counts, self.of_query))
        return queries if queries >= FEWEST_QUERIES else 0

    def interval(self, counts: Array) -> tuple[float, float]:
        return bootstrap_interval(mean, _by_query(counts, self.of_query))


def _by_query(rows: Array, value: Callable[[Array], float]) -> Array:
    """A query whose labels are all the same cannot be ranked, and is left out."""
    gains = defaultdict(list)
    for _, label, query in rows[np.argsort(-rows[:, 0], kind="stable")]:
        gains[query].append(max(label, 0))
    return np.array([value(np.array(own)) for _, own in sorted(gains.items()) if min(own) < max(own)])


def _ndcg(gains: Array) -> float:
    discounts = 1 / np.log2(np.arange(min(len(gains), DEPTH)) + 2)
    best = np.sort(gains)[::-1]
    return float(gains[:DEPTH] @ discounts / (best[:DEPTH] @ discounts))


def _reciprocal_rank(gains: Array) -> float:
    """Of the first candidate that has the query's highest label."""
    rank = int(gains.argmax()) + 1
    return 1 / rank if rank <= DEPTH else 0


RANKING_METRICS = (RankingMetric.of("ndcg", _ndcg), RankingMetric.of("mrr", _reciprocal_rank))
