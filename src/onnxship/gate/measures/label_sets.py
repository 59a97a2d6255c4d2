"""Multi-label scores: a label is set where its logit is positive."""

from typing import Any, ClassVar

import numpy as np

from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Call, Calls, Counts, LabelMetric, row_agreement


class LabelSets(Calls):
    """The truth is a list of class ids."""

    labels: tuple[str, ...] = ()
    unit: str = "labels"
    limits: ClassVar[Limits] = row_agreement(0.98, 0.95)
    label_metric: ClassVar[LabelMetric] = LabelMetric("micro_f1")

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Call:
        """It counts the labels that both sides set, among those that either does."""
        theirs, ours = expected[self.output] > 0, actual[self.output] > 0
        counts = (theirs & ours).sum(), (theirs | ours).sum()
        leads = np.abs(expected[self.output])
        return Call(counts, float(leads.min()), float(leads[theirs != ours].max(initial=0)))

    def score(self, answer: Tensors, truth: list[int] | None) -> Counts | None:
        if truth is None:
            return None
        given = set(np.flatnonzero(answer[self.output] > 0).tolist())
        return 2 * len(given & set(truth)), len(given) + len(set(truth))

    def in_words(self, answer: Tensors, truth: Any) -> str:
        chosen = np.flatnonzero(answer[self.output] > 0).tolist()
        return ", ".join(self.labels[index] if self.labels else str(index) for index in chosen) or "no label"

    def class_of(self, answer: Tensors) -> str:
        return self.in_words(answer, None)


class FrameLabels(LabelSets):
    """A set of labels for each frame of a clip."""

    unit: str = "frame labels"
    limits: ClassVar[Limits] = {"agreement": Limit(0.98, 0.95, counted=True)}

    def in_words(self, answer: Tensors, truth: Any) -> str:
        return ""
