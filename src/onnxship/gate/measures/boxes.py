"""A detector's answer: boxes, each with a class and a score."""

from collections import Counter
from typing import Any, ClassVar

import numpy as np

from onnxship.core.libraries import import_extra
from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.average_precision import MOST_BOXES, Detections, mean_average_precision, outcomes
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure

LEAST_IOU, MOST_SCORE_GAP = 0.75, 0.25


class MeanAveragePrecision(LabelMetric):
    def interval(self, counts: Array) -> tuple[float, float]:
        """A resample has fewer distinct pictures, which raises its score. So the interval is recentred."""
        (low, high), value = super().interval(counts), self.compute(counts)
        return max(value - (high - low) / 2, 0), min(value + (high - low) / 2, 1)


class Boxes(Measure):
    """The truth is a list of `average_precision.LabelledBox`."""

    labels: tuple[str, ...]
    confident: float = 0.5
    label_metric: ClassVar[LabelMetric] = MeanAveragePrecision("map", mean_average_precision, unit="pictures")

    @property
    def limits(self) -> Limits:
        """A run checks its budget against these before any long work, so a missing extra shows here."""
        import_extra("pycocotools", "detection", "Comparing boxes")
        return {"agreement": Limit(0.95, 0.9, counted=True)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        """How many pairs of boxes match, and how many confident boxes there are, a pair counting once.

        A box may match one that is not confident, so that crossing the threshold by a hair is no miss.
        """
        from pycocotools.mask import iou

        theirs, ours = self._detections(expected), self._detections(actual)
        overlaps = iou(theirs.boxes, ours.boxes, [False] * len(ours.boxes))
        confident = (theirs.scores[:, None] >= self.confident).astype(int) + (ours.scores >= self.confident)
        alike = (theirs.classes[:, None] == ours.classes) & (overlaps >= LEAST_IOU) & (confident > 0)
        alike &= np.abs(theirs.scores[:, None] - ours.scores) <= MOST_SCORE_GAP
        merit = np.where(alike, confident + overlaps, 0)
        pairs, unmatched = 0, (theirs.scores >= self.confident).sum() + (ours.scores >= self.confident).sum()
        while merit.any():
            row, column = divmod(int(merit.argmax()), merit.shape[1])
            merit[row] = merit[:, column] = 0
            pairs, unmatched = pairs + 1, unmatched - confident[row, column]
        return pairs, pairs + unmatched

    def figures(self, observations: list[Counts]) -> list[Figure]:
        return [self.rate("agreement", observations, "boxes")]

    def score(self, answer: Tensors, truth: Any) -> Counts | None:
        return None if truth is None else outcomes(self._detections(answer), truth, len(self.labels))

    def in_words(self, answer: Tensors, truth: Any) -> str:
        found = self._detections(answer)
        counts = Counter(self.labels[index] for index in found.classes[found.scores >= self.confident])
        return ", ".join(f"{count} {label}" for label, count in sorted(counts.items())) or "no object"

    def _detections(self, answer: Tensors) -> Detections:
        """As transformers' processors read them. A model without a class for "no object" uses a sigmoid."""
        logits = answer["logits"].reshape(-1, answer["logits"].shape[-1]).astype(float)
        if logits.shape[1] > len(self.labels):
            scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
            best = np.arange(len(scores)) * scores.shape[1] + scores.argmax(axis=1)
        else:
            scores, best = np.exp(-np.logaddexp(0, -logits)), np.arange(logits.size)
        best = best[np.argsort(-scores.ravel()[best], kind="stable")[:MOST_BOXES]]
        queries, classes = np.divmod(best, scores.shape[1])
        return Detections(
            _from_centres(answer["pred_boxes"].reshape(-1, 4)[queries]), classes, scores.flat[best]
        )


def _from_centres(boxes: Array) -> Array:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]], dtype=float)
