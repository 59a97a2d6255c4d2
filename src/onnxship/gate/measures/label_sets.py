"""Multi-label scores: a label is set where its logit is positive."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Call, Counts, LabelMetric, Measure, row_agreement


class Sets(NamedTuple):
    counts: Counts
    """The labels that both sides set, and that either does."""
    call: Call


class LabelSets(Measure):
    """The truth is a list of class ids."""

    labels: tuple[str, ...] = ()
    unit: str = "labels"
    limits: ClassVar[Limits] = row_agreement(0.98, 0.95)
    label_metric: ClassVar[LabelMetric] = LabelMetric("micro_f1")

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Sets:
        theirs, ours = expected[self.output] > 0, actual[self.output] > 0
        leads = np.abs(expected[self.output])
        call = Call(float(leads.min()), float(leads[theirs != ours].max(initial=0)))
        return Sets(((theirs & ours).sum(), (theirs | ours).sum()), call)

    def figures(self, observations: list[Sets]) -> list[Figure]:
        return [self.rate("agreement", [row.counts for row in observations], self.unit)]

    def on_few_inputs(self, observations: list[Sets], alone: list[Sets]) -> list[Figure]:
        few, real = ([row.call for row in rows] for rows in (observations, alone))
        return [*self.figures(observations), self.overturned_lead(few, real)]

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

    def on_few_inputs(self, observations: list[Sets], alone: list[Sets]) -> list[Figure]:
        return self.figures(observations)

    def in_words(self, answer: Tensors, truth: Any) -> str:
        return ""
