"""Start and end scores that pick an answer out of a context."""

import re
from collections import Counter
from typing import ClassVar, TypedDict

import numpy as np

from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limits
from onnxship.gate.measures.base import Call, Calls, Counts, LabelMetric, row_agreement

LONGEST_ANSWER = 30
ARTICLES = ("a", "an", "the")


class Passage(TypedDict):
    first_token: int
    offsets: list[tuple[int, int]]
    """Where each of the context's tokens lies in its text."""
    text: str
    answers: list[str]


class Spans(Calls):
    output: str = "start_logits"
    unit: str = "spans"
    limits: ClassVar[Limits] = row_agreement(0.95, 0.9)
    label_metric: ClassVar[LabelMetric] = LabelMetric("answer_f1")

    def observe(self, expected: Tensors, actual: Tensors, truth: Passage | None) -> Call:
        scores, given = _span_scores(expected, truth), _best_span(_span_scores(actual, truth))
        best_two = np.sort(scores[np.isfinite(scores)])[-2:]
        agreeing = _best_span(scores) == given
        return Call((agreeing, 1), float(np.ptp(best_two)), float(best_two[-1] - scores[given]))

    def score(self, answer: Tensors, truth: Passage | None) -> Counts | None:
        if not truth or not truth["answers"]:
            return None
        given = self.in_words(answer, truth)
        return max(_overlap(given, right) for right in truth["answers"]), 1

    def in_words(self, answer: Tensors, truth: Passage | None) -> str:
        start, end = _best_span(_span_scores(answer, truth))
        if not truth:
            return f"tokens {start} to {end}"
        return truth["text"][truth["offsets"][start][0] : truth["offsets"][end][1]]


def _best_span(scores: Array) -> tuple[int, int]:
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
    texts = (re.sub(r"[^\w\s]", "", text.lower()) for text in (given, right))
    ours, theirs = (Counter(word for word in text.split() if word not in ARTICLES) for text in texts)
    words = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / words if words else 1.0
