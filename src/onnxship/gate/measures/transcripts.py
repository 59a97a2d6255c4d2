"""Answers to speech, compared as the transcripts that they decode to."""

import re
from abc import abstractmethod
from itertools import groupby
from typing import Any

import jiwer

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure

PUNCTUATION = re.compile(
    r"[.,;:!?\"“”()¿¡«»…\u060c\u061f\u0964\u3001-\u3003\u3008-\u3011\uff01-\uff0f\uff1a-\uff1f]"
)
# Thai and Lao, Myanmar, Khmer, kana, and Han.
UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


class WordErrors(Measure):
    """The truth is the text that was spoken, or its phonemes with spaces between."""

    has_words: bool = True

    @abstractmethod
    def decode(self, answer: Tensors) -> list[str]: ...

    @property
    def error_name(self) -> str:
        return "word_error" if self.has_words else "token_error"

    @property
    def limits(self) -> Limits:
        return {self.error_name: Limit(0.03, 0.08, floor=False, counted=True)}

    @property
    def label_metric(self) -> LabelMetric:
        return LabelMetric("wer" if self.has_words else "token_error_rate", higher_is_better=False)

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        return _errors(self.decode(expected), self.decode(actual))

    def figures(self, observations: list[Counts]) -> list[Figure]:
        return [self.rate(self.error_name, observations, "words" if self.has_words else "tokens")]

    def score(self, answer: Tensors, truth: str | None) -> Counts | None:
        if truth is None:
            return None
        given = self.decode(answer)
        if self.has_words:
            return _errors(plain_words(truth), plain_words(" ".join(given)))
        return _errors(truth.split(), given)

    def in_words(self, answer: Tensors, truth: Any) -> str:
        return " ".join(self.decode(answer))


class Transcripts(WordErrors):
    """From CTC scores."""

    pieces: list[str]
    """What each class writes: nothing for the blank, a space between words."""

    def decode(self, answer: Tensors) -> list[str]:
        pieces = [self.pieces[index] for index, _ in groupby(answer[self.output].argmax(axis=-1).tolist())]
        return ("" if self.has_words else " ").join(pieces).split()


def plain_words(text: str) -> list[str]:
    """In a script that is written without spaces, each character counts as a word."""
    return UNSPACED.sub(r" \g<0> ", PUNCTUATION.sub(" ", text.casefold())).split()


def _errors(reference: list[str], given: list[str]) -> Counts:
    if not reference:
        return len(given), 0
    alignment = jiwer.process_words(" ".join(reference), " ".join(given))
    return alignment.substitutions + alignment.deletions + alignment.insertions, len(reference)
