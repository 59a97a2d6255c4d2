"""Embeddings and other float tensors, compared by direction."""

from typing import Any, ClassVar

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.statistics import rank_correlation

COSINE_LIMITS: Limits = {
    "cosine": Limit(0.995, 0.97, squared=True),
    "worst_cosine": Limit(0.98, 0.93, squared=True),
}


class Embeddings(Measure):
    """A case with a truth holds two texts, and the truth is how alike they are."""

    pooled: bool = True
    """Whether the first axis counts samples. Otherwise the whole tensor is one sample."""
    limits: ClassVar[Limits] = COSINE_LIMITS
    label_metric: ClassVar[LabelMetric] = LabelMetric("spearman", rank_correlation)

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Array:
        samples = len(expected[self.output]) if self.pooled else 1
        return cosine(expected[self.output].reshape(samples, -1), actual[self.output].reshape(samples, -1))

    def figures(self, observations: list[Array]) -> list[Figure]:
        return cosine_figures(self.output, np.concatenate(observations))

    def score(self, answer: Tensors, truth: float | None) -> Counts | None:
        return None if truth is None else (float(cosine(*answer[self.output])), truth)


def cosine(first: Array, second: Array) -> Array:
    """Along the last axis. Two zero vectors agree; a zero vector and any other do not."""
    first, second = first.astype(float), second.astype(float)
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    cosines = (first * second).sum(axis=-1) / np.where(lengths, lengths, 1)
    return np.where((first == second).all(axis=-1), 1.0, cosines)


def cosine_figures(output: str, cosines: Array, unit: str = "samples") -> list[Figure]:
    return [
        Figure(name=name, output=output, value=float(value), count=len(cosines), unit=unit)
        for name, value in (("cosine", cosines.mean()), ("worst_cosine", cosines.min()))
    ]
