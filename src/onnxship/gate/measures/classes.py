"""Outputs whose scores pick the answer: a class, a set of labels or a span, for a row or for its parts."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar, TypedDict

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Call, Calls, Counts, LabelMetric, label_warnings, row_agreement

ONE_CLASS = (
    "PyTorch gives every row one class, so only the scores can show that the file follows its input; "
    "pass rows of several classes with --data"
)
LONGEST_ANSWER = 30
ARTICLES = ("a", "an", "the")


@dataclass(frozen=True, kw_only=True)
class Choices(Call):
    classes: Array
    """PyTorch's choices and the file's, as two lines."""
    margins: Array
    """How far PyTorch's choice is ahead of the mean score, in PyTorch and in the file."""


class TopChoice(Calls):
    labels: tuple[str, ...] = ()

    def in_words(self, answer: Tensors, truth: Any) -> str:
        choices = answer[self.output].argmax(axis=-1).ravel().tolist()
        return " ".join(self.labels[choice] if self.labels else str(choice) for choice in choices)

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Choices:
        sides = [side[self.output].reshape(-1, side[self.output].shape[-1]) for side in (expected, actual)]
        theirs, ours = classes = np.stack([side.argmax(axis=1) for side in sides])
        margins = np.stack([side[np.arange(len(side)), theirs] - side.mean(axis=1) for side in sides])
        leads = _leads(sides[0], ours) if self.unit == "rows" else (0, 0)
        return Choices(_hits(theirs, ours), *leads, classes=classes, margins=margins)

    def figures(self, observations: list[Choices]) -> list[Figure]:
        (agreement,) = super().figures(observations)
        return [agreement, self._not_constant(observations)] if agreement.count else [agreement]

    def _not_constant(self, observations: list[Choices]) -> Figure:
        """On lopsided rows, always giving the commonest class would meet the agreement budget."""
        expected = np.concatenate([row.classes[0] for row in observations])
        commonest = np.bincount(expected).argmax()
        if (expected != commonest).any():
            rows = [_hits(*row.classes[:, row.classes[0] != commonest]) for row in observations]
            return self.rate("minority_agreement", rows, self.unit)
        theirs, ours = np.concatenate([row.margins for row in observations], axis=1)
        error = float(np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std()) if theirs.std() else None
        return self.figure("margin_error", error, len(expected), self.unit, note=ONE_CLASS)

    def _limits(self, agreement: float, four_bit: float) -> Limits:
        limits = {
            "agreement": Limit(agreement, four_bit, counted=True),
            "minority_agreement": Limit(0.75, 0.6, counted=True, needs="it needs rows of several classes"),
            "margin_error": Limit(0.5, 0.7, floor=False, needs="it is only for rows of a single class"),
        }
        return limits | row_agreement(agreement, four_bit) if self.unit == "rows" else limits


def _hits(right: Array, given: Array) -> Counts:
    return (given == right).sum(), len(right)


def _leads(scores: Array, given: Array) -> tuple[float, float]:
    """The two of a `Call`. `scores` are PyTorch's, and `given` the file's choices."""
    best_two = np.sort(scores, axis=1)[:, -2:]
    overturned = best_two[:, -1] - scores[np.arange(len(scores)), given]
    return float(np.ptp(best_two, axis=1).min()), float(overturned.max())


class ClassScores(TopChoice):
    """The truth is a class id."""

    classes: int | None
    """None if each row has its own, as in multiple choice."""

    @property
    def limits(self) -> Limits:
        return self._limits(0.95, 0.90) if (self.classes or 0) > 100 else self._limits(0.98, 0.95)

    def label_warnings(self, figure: Figure) -> list[str]:
        return label_warnings(figure, self.classes)

    def score(self, answer: Tensors, truth: int | None) -> Counts | None:
        return None if truth is None else (answer[self.output].argmax() == truth, 1)

    def class_of(self, answer: Tensors) -> str:
        return self.in_words(answer, None) if self.unit == "rows" and self.classes else ""


class Entailments(ClassScores):
    """A row of several hypotheses is answered by the one that is most entailed. The truth is its index."""

    entailment: int

    def in_words(self, answer: Tensors, truth: Any) -> str:
        if len(answer[self.output]) == 1:  # A single pair of texts.
            return super().in_words(answer, truth)
        return f"label {self._choices(answer)[self.output].argmax() + 1}"

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Choices:
        return super().observe(self._choices(expected), self._choices(actual), truth)

    def score(self, answer: Tensors, truth: int | None) -> Counts | None:
        return super().score(self._choices(answer), truth)

    def label_warnings(self, figure: Figure) -> list[str]:
        return label_warnings(figure, classes=None)

    def _choices(self, answer: Tensors) -> Tensors:
        logits = answer[self.output]
        return {self.output: logits if len(logits) == 1 else logits[None, :, self.entailment]}


class TokenScores(TopChoice):
    """The truth is a `(position of the first token, class id)` pair for each word."""

    unit: str = "tokens"

    @property
    def limits(self) -> Limits:
        return self._limits(0.99, 0.97)

    @property
    def marks_entities(self) -> bool:
        return all(label == "O" or label[:2] in ("B-", "I-") for label in self.labels)

    @property
    def label_metric(self) -> LabelMetric:
        return LabelMetric("entity_f1" if self.marks_entities else "accuracy")

    def score(self, answer: Tensors, truth: list[tuple[int, int]] | None) -> Counts | None:
        if not truth:
            return None
        positions, right = np.array(truth).T
        given = answer[self.output].argmax(axis=-1)[positions]
        if not self.marks_entities:
            return _hits(right, given)
        found, real = self._entities(given), self._entities(right)
        return 2 * len(found & real), len(found) + len(real)

    def _entities(self, classes: Array) -> set[tuple[str, int, int]]:
        entities: list[tuple[str, int, int]] = []
        for word, tag in enumerate(self.labels[index] for index in classes):
            if tag.startswith("I-") and entities and entities[-1][::2] == (tag[2:], word - 1):
                entities[-1] = (tag[2:], entities[-1][1], word)
            elif tag != "O":
                entities.append((tag[2:], word, word))
        return set(entities)


class LabelSets(Calls):
    """Multi-label scores: a label is set where its logit is positive. The truth is a list of class ids."""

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


class Passage(TypedDict):
    first_token: int
    offsets: list[tuple[int, int]]
    """Where each of the context's tokens lies in its text."""
    text: str
    answers: list[str]


class Spans(Calls):
    """Start and end scores that pick an answer out of a context."""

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
