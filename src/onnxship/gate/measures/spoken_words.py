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


class SpokenWords(GeneratedWords):
    @property
    def limits(self) -> Limits:
        return super().limits | {
            "language_agreement": Limit(0.98, 0.95, counted=True),
            "timestamp_agreement": Limit(0.9, 0.8, counted=True),
        }

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Any:
        """Three pairs of counts. A timestamp on either side agrees if the other side has one close to it."""
        language = timestamps = (0, 0)
        if LANGUAGE in expected:
            language = int(np.array_equal(expected[LANGUAGE], actual[LANGUAGE])), 1
        if TIMES in expected:
            close = np.abs(expected[TIMES][:, None] - actual[TIMES]) <= CLOSE_SECONDS
            timestamps = int(close.any(axis=0).sum() + close.any(axis=1).sum()), sum(close.shape)
        return super().observe(expected, actual, truth), language, timestamps

    def figures(self, observations: list[Any]) -> list[Figure]:
        words, languages, timestamps = ([row[place] for row in observations] for place in range(3))
        others = (
            self.rate("language_agreement", languages, "clips"),
            self.rate("timestamp_agreement", timestamps, "timestamps"),
        )
        return [*super().figures(words), *(figure for figure in others if figure.count)]

    def on_few_inputs(self, observations: list[Any], alone: list[Any]) -> list[Figure]:
        return self.figures(observations)
