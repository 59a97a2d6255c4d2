"""What a model writes, compared as the words that it decodes to, or by the scores of its next tokens."""

import re
from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import jiwer
import numpy as np
from pydantic import PrivateAttr

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.statistics import middle_of, resampled_sums
from onnxship.predict.alphabet import timed_words

PUNCTUATION = re.compile(
    r"[.,;:!?\"“”()¿¡«»…\u060c\u061f\u0964\u3001-\u3003\u3008-\u3011\uff01-\uff0f\uff1a-\uff1f]"
)
# Thai and Lao, Myanmar, Khmer, kana, and Han.
UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
TRANSCRIPT = "transcript"
WORDS_A_CHANGE = 2
"""A changed token spoils its own word, and leads the decoder astray for about one more."""
LANGUAGE, TIMES = "language", "times"
# Whisper's own timestamps are often this far from the speech.
CLOSE_SECONDS = 0.5
UNITS = {"language_agreement": "clips", "timestamp_agreement": "timestamps"}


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
        classes = answer[self.output].argmax(axis=-1).tolist()
        return [word for word, _, _ in timed_words(classes, self.pieces, self.has_words)]


def plain_words(text: str) -> list[str]:
    """In a script that is written without spaces, each character counts as a word."""
    return UNSPACED.sub(r" \g<0> ", PUNCTUATION.sub(" ", text.casefold())).split()


def _errors(reference: list[str], given: list[str]) -> Counts:
    if not reference:
        return len(given), 0
    alignment = jiwer.process_words(" ".join(reference), " ".join(given))
    return alignment.substitutions + alignment.deletions + alignment.insertions, len(reference)


class GeneratedWords(WordErrors):
    """The tokens that a model writes. Case and punctuation are left out, as word error usually has it."""

    output: str = TRANSCRIPT
    _tokenizer: Any = PrivateAttr(None)

    def with_companions(self, folder: Path) -> Self:
        from tokenizers import Tokenizer

        live = self.model_copy()
        live._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return live

    def for_made_up_answers(self) -> Measure:
        made_up = ChangedTokens()
        made_up._tokenizer = self._tokenizer
        return made_up

    def decode(self, answer: Tensors) -> list[str]:
        return plain_words(" ".join(self._tokenizer.decode_batch(answer[TRANSCRIPT].tolist())))


class ChangedTokens(GeneratedWords):
    """The word errors to expect, told from the scores along PyTorch's transcript.

    Unlike a transcript, those can be magnified, which a forecast on few clips depends on.
    """

    output: str = "log_probs"

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        theirs, ours = (answer[self.output][..., :-1].argmax(axis=-1) for answer in (expected, actual))
        return WORDS_A_CHANGE * int((theirs != ours).sum()), len(self.decode(expected))


class SpokenWords(GeneratedWords):
    """A speech model's words and, where it gives them, the language that it heard and its timestamps.

    The words in the other modes have a limit of their own, for a user who has no need of those.
    """

    @property
    def limits(self) -> Limits:
        return super().limits | {
            "mode_word_error": super().limits[self.error_name],
            "language_agreement": Limit(0.98, 0.95, counted=True, needs="this model detects no language"),
            "timestamp_agreement": Limit(0.9, 0.8, counted=True, needs="this model gave no timestamps"),
        }

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Any:
        """Each figure's counts. A timestamp on either side agrees if the other side has one close to it."""
        errors, words = super().observe(expected, actual, truth)
        if "log_probs" in expected:  # Only the plain transcript is also scored token by token.
            return {self.error_name: (errors, words)}
        counts = {"mode_word_error": (min(errors, words), words)}
        if LANGUAGE in expected:
            counts["language_agreement"] = int(np.array_equal(expected[LANGUAGE], actual[LANGUAGE])), 1
        if TIMES in expected:
            close = np.abs(expected[TIMES][:, None] - actual[TIMES]) <= CLOSE_SECONDS
            agreeing = int(close.any(axis=0).sum() + close.any(axis=1).sum())
            counts["timestamp_agreement"] = agreeing, sum(close.shape)
        return counts

    def figures(self, observations: list[Any]) -> list[Figure]:
        names = observations[0] if observations else [self.error_name]
        return [self.rate(it, [row[it] for row in observations], UNITS.get(it, "words")) for it in names]

    def on_few_inputs(self, observations: list[Any], alone: list[Any]) -> list[Figure]:
        return self.figures(observations)


class NextTokens(Measure):
    """Scores as teacher forcing reduces them: first of PyTorch's best token, last of the one that follows."""

    output: str = "log_probs"
    on_own_output: bool = False
    """Whether the text is PyTorch's greedy output, whose perplexity falls if an error sharpens the scores."""

    @property
    def limits(self) -> Limits:
        return {
            "perplexity_rise": Limit(0.03, 0.15, floor=False),
            "agreement": Limit(0.95, 0.90, counted=True) if self.on_own_output else Limit(None, None),
        }

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        theirs, ours = expected[self.output], actual[self.output]
        agreeing = (ours[..., :-1].argmax(axis=-1) == 0).sum()
        their_loss, our_loss = (-side[..., -1].sum(dtype=float) for side in (theirs, ours))
        return their_loss, our_loss, agreeing, ours[..., -1].size

    def figures(self, observations: list[Counts]) -> list[Figure]:
        counts = np.array(observations)
        loss, _, _, tokens = sums = counts.sum(axis=0)
        rise = self.figure("perplexity_rise", float(_rise(sums)), int(tokens), "tokens")
        rise.interval = middle_of(_rise(resampled_sums(counts)))
        rise.note = f"PyTorch's perplexity is {np.exp(loss / tokens):.4g}"
        return [rise, self.rate("agreement", counts[:, 2:].tolist(), "tokens")]

    def on_few_inputs(self, observations: list[Counts], alone: list[Counts]) -> list[Figure]:
        return self.figures(observations)


def _rise(sums: Array) -> Array:
    theirs, ours, _, tokens = sums.T
    return np.expm1(np.minimum((ours - theirs) / tokens, 50))
