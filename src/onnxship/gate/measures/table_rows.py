"""The rows of an embedding table, each against PyTorch's."""

from typing import Any, ClassVar

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limits
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.embeddings import COSINE_LIMITS, cosine, cosine_figures


class TableRows(Measure):
    """A row's relative error is the length of its error over its own length."""

    output: str = "embeddings"
    limits: ClassVar[Limits] = COSINE_LIMITS

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Array:
        width = expected[self.output].shape[-1]
        theirs, ours = (side[self.output].reshape(-1, width) for side in (expected, actual))
        error = np.abs(ours.astype(float) - theirs)
        lengths = (np.linalg.norm(rows.astype(float), axis=1) for rows in (error, theirs))
        return np.stack([cosine(theirs, ours), error.max(axis=1), error.mean(axis=1), *lengths], axis=1)

    def figures(self, observations: list[Array]) -> list[Figure]:
        cosines, largest, mean, errors, lengths = np.concatenate(observations).T
        relative = errors / np.where(lengths, lengths, 1)
        values = {
            "table_rms_error": np.linalg.norm(errors) / (np.linalg.norm(lengths) or 1),
            "max_absolute_error": largest.max(),
            "mean_absolute_error": mean.mean(),
            "max_relative_error": relative.max(),
            "mean_relative_error": relative.mean(),
        }
        figures = [self.figure(name, float(value), len(errors), "rows") for name, value in values.items()]
        return [*figures, *cosine_figures(self.output, cosines, "rows")]
