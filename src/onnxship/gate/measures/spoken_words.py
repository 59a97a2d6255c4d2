"""A speech model's words and, where it gives them, the language that it heard and its timestamps."""

from typing import Any

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.generated_words import GeneratedWords

LANGUAGE, TIMES = "language", "times"
# Whisper's own timestamps are often this far from the speech.
CLOSE_SECONDS = 0.5
UNITS = {"language_agreement": "clips", "timestamp_agreement": "timestamps"}


class SpokenWords(GeneratedWords):
    """The words in the other modes have a limit of their own, for a user who has no need of those."""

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
