"""Start and end scores that pick an answer out of a context."""

import re
from collections import Counter
from typing import ClassVar, TypedDict

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limits
from onnxship.gate.measures.base import Call, Counts, LabelMetric, Measure, row_agreement

LONGEST_ANSWER = 30


class Passage(TypedDict):
    first_token: int
    offsets: list[tuple[int, int]]
    """Where each of the context's tokens lies in its text."""
    text: str
    answers: list[str]


class Spans(Measure):
    output: str = "start_logits"

    limits: ClassVar[Limits] = row_agreement(0.95, 0.9)
    label_metric: ClassVar[LabelMetric] = LabelMetric("answer_f1")

    def observe(self, expected: Tensors, actual: Tensors, truth: Passage | None) -> tuple[bool, Call]:
        scores, given = _span_scores(expected, truth), _best_span(actual, truth)
        best_two = np.sort(scores[np.isfinite(scores)])[-2:]
        call = Call(float(np.ptp(best_two)), float(best_two[-1] - scores[given]))
        return _best_span(expected, truth) == given, call

    def figures(self, observations: list[tuple[bool, Call]]) -> list[Figure]:
        return [self.rate("agreement", [(same, 1) for same, _ in observations], "spans")]

    def on_few_inputs(
        self, observations: list[tuple[bool, Call]], alone: list[tuple[bool, Call]]
    ) -> list[Figure]:
        few, real = ([call for _, call in rows] for rows in (observations, alone))
        return [*self.figures(observations), self.overturned_lead(few, real)]

    def score(self, answer: Tensors, truth: Passage | None) -> Counts | None:
        if not truth or not truth["answers"]:
            return None
        return max(_overlap(self.in_words(answer, truth), right) for right in truth["answers"]), 1

    def in_words(self, answer: Tensors, truth: Passage | None) -> str:
        start, end = _best_span(answer, truth)
        return (
            truth["text"][truth["offsets"][start][0] : truth["offsets"][end][1]]
            if truth
            else f"tokens {start} to {end}"
        )


def _best_span(answer: Tensors, passage: Passage | None) -> tuple[int, int]:
    scores = _span_scores(answer, passage)
    return divmod(int(scores.argmax()), len(scores))


def _span_scores(answer: Tensors, passage: Passage | None) -> Array:
    """By the first and the last token. A span that runs backwards or is too long scores minus infinity."""
    first = passage["first_token"] if passage else 0
    context = slice(first, first + len(passage["offsets"]) if passage else None)
    scores = answer["start_logits"][context, None] + answer["end_logits"][None, context]
    allowed = np.tril(np.triu(np.ones(scores.shape, bool)), LONGEST_ANSWER - 1)
    return np.where(allowed, scores, -np.inf)


def _overlap(given: str, right: str) -> float:
    """SQuAD's F1: over words, without case, punctuation and articles."""
    ours, theirs = (
        Counter(
            word for word in re.sub(r"[^\w\s]", "", text.lower()).split() if word not in ("a", "an", "the")
        )
        for text in (given, right)
    )
    words = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / words if words else 1.0
