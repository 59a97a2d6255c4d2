"""Real-valued scores, from rerankers and regression heads, and how well they rank a query's candidates."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.statistics import mean, rank_correlation

DEPTH = 10
FEWEST_QUERIES = 5
"""In pairs that were not made for ranking, a few first texts repeat by accident."""
NEEDS_QUERIES = f"it needs labels that differ among the pairs of {FEWEST_QUERIES} held-out queries"


def _by_query(rows: Array, value: Callable[[Array], float]) -> Array:
    """The `value` of each query's labels, in the order of their pairs' scores.

    A row holds a pair's score, its label and its query's number. A query whose labels are all the same cannot
    be ranked, and is left out.
    """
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


RANKING_METRICS = [
    LabelMetric(name, mean, unit="queries", units=partial(_by_query, value=value), fewest=FEWEST_QUERIES)
    for name, value in (("ndcg", _ndcg), ("mrr", _reciprocal_rank))
]


class Scores(Measure):
    """The truth is a label, or a label and the number of its query. Of several scores, the worst counts."""

    limits: ClassVar[Limits] = {
        "rank_correlation": Limit(0.99, 0.97),
        "score_error": Limit(0.05, 0.15, floor=False),
        **{metric.name: Limit(None, None, needs=NEEDS_QUERIES) for metric in RANKING_METRICS},
    }
    label_metric: ClassVar[LabelMetric] = LabelMetric("spearman", rank_correlation)

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Array:
        return np.stack([expected[self.output].ravel(), actual[self.output].ravel()], axis=-1).astype(float)

    def figures(self, observations: list[Array]) -> list[Figure]:
        error = self._score_error(observations, observations)
        worst = min(map(rank_correlation, np.stack(observations, axis=1)))
        value = None if error.value is None else worst
        return [error.model_copy(update={"name": "rank_correlation", "value": value}), error]

    def on_few_inputs(self, observations: list[Array], alone: list[Array]) -> list[Figure]:
        return [self._score_error(observations, alone)]

    def scores(self, answer: Tensors, truth: float | list[float] | None) -> dict[LabelMetric, Counts]:
        if truth is None or answer[self.output].size != 1:
            return {}
        line = [answer[self.output].item(), *np.atleast_1d(truth)]
        return {self.label_metric: line[:2]} | dict.fromkeys(RANKING_METRICS if line[2:] else (), line)

    def _score_error(self, observations: list[Array], real_rows: list[Array]) -> Figure:
        """The RMS error over the spread of PyTorch's scores on real rows."""
        spread = np.stack(real_rows)[..., 0].std(axis=0)
        error = np.sqrt(np.mean(np.diff(observations)[..., 0] ** 2, axis=0))
        if not spread.all():
            note = "PyTorch gives every row the same score; pass rows that differ with --data"
            return self.figure("score_error", None, len(observations), "rows", note=note)
        return self.figure("score_error", float((error / spread).max()), len(observations), "rows")
