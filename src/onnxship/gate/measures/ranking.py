"""How well a reranker orders the candidates of each query, against their labels.

A line of `rows` holds a pair's score, its label, and a number that stands for its query.
"""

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
    by_query: Callable[[Array], Array] = np.asarray

    @classmethod
    def of(cls, name: str, by_query: Callable[[Array], Array]) -> "RankingMetric":
        return cls(name, lambda rows: mean(by_query(rows)), by_query=by_query)

    def count(self, counts: Array) -> int:
        """In pairs that were not made for ranking, a few first texts repeat by accident."""
        queries = len(self.by_query(counts))
        return queries if queries >= FEWEST_QUERIES else 0

    def interval(self, counts: Array) -> tuple[float, float]:
        return bootstrap_interval(mean, self.by_query(counts))


def _ndcg(rows: Array) -> Array:
    score, gain, query = _rankable(rows)

    def discounted(order_by: Array) -> Array:
        rank = _ranks(order_by, query)
        return np.bincount(query, gain * (rank <= DEPTH) / np.log2(rank + 1))

    return discounted(score) / discounted(gain)


def _reciprocal_rank(rows: Array) -> Array:
    """Of the first candidate that has the query's highest label."""
    score, gain, query = _rankable(rows)
    rank = _ranks(score, query)
    return _highest((gain == _highest(gain, query)[query]) * (rank <= DEPTH) / rank, query)


def _rankable(rows: Array) -> tuple[Array, Array, Array]:
    """The rows of the queries whose labels differ, with those queries numbered from 0."""
    gain, query = rows[:, 1].clip(min=0), np.unique(rows[:, 2], return_inverse=True)[1]
    kept = np.isin(query, query[gain < _highest(gain, query)[query]])
    return rows[kept, 0], gain[kept], np.unique(query[kept], return_inverse=True)[1]


def _ranks(values: Array, query: Array) -> Array:
    """Each row's place within its query, from 1 for the highest value."""
    order, rank = np.lexsort((-values, query)), np.empty(len(query))
    rank[order] = np.arange(len(query)) - np.searchsorted(query[order], query[order]) + 1
    return rank


def _highest(values: Array, query: Array) -> Array:
    highest = np.zeros(query.max(initial=-1) + 1)
    np.maximum.at(highest, query, values)
    return highest


RANKING_METRICS = (RankingMetric.of("ndcg", _ndcg), RankingMetric.of("mrr", _reciprocal_rank))
