"""Real-valued scores, from rerankers and regression heads."""

from typing import Any, ClassVar

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.statistics import rank_correlation


class Scores(Measure):
    """The truth is a number. Of a head with several scores, the worst one counts."""

    limits: ClassVar[Limits] = {
        "rank_correlation": Limit(0.99, 0.97),
        "score_error": Limit(0.05, 0.15, floor=False),
    }
    label_metric: ClassVar[LabelMetric] = LabelMetric("spearman", rank_correlation)

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Array:
        return np.stack([expected[self.output].ravel(), actual[self.output].ravel()], axis=-1)

    def figures(self, observations: list[Array]) -> list[Figure]:
        scores = np.stack(observations, axis=1).astype(float)  # [score, row, side]
        spread = scores[..., 0].std(axis=1)
        values: dict[str, float | None] = {"rank_correlation": None, "score_error": None}
        note = None
        if spread.all():
            error = np.sqrt(np.mean((scores[..., 1] - scores[..., 0]) ** 2, axis=1))
            values["rank_correlation"] = min(map(rank_correlation, scores))
            values["score_error"] = float((error / spread).max())
        else:
            note = "PyTorch gives every row the same score; pass rows that differ with --data"
        return [
            Figure(
                name=name, output=self.output, value=value, count=len(observations), unit="rows", note=note
            )
            for name, value in values.items()
        ]

    def score(self, answer: Tensors, truth: float | None) -> Counts | None:
        scores = answer[self.output]
        return None if truth is None or scores.size != 1 else (scores.item(), truth)
