"""Which of the caller's labels fits a text, as a model of entailment tells."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import softmax
from onnxship.predict.labels import Ranking, WithLabels, ranked
from onnxship.predict.text import TextModel, listed_labels

HYPOTHESIS = "This example is {}."
"""As in the pipelines of transformers and transformers.js."""
TOPICS = ("travel", "food", "work", "nature")


class ZeroShotClassifier(WithLabels, TextModel):
    """Takes a text and candidate_labels, and gives those with their scores, the best first."""

    example_options: ClassVar[dict[str, Any]] = {"candidate_labels": list(TOPICS)}

    def predict(
        self,
        inputs: list[Any],
        *,
        candidate_labels: str | Sequence[str],
        hypothesis_template: str = HYPOTHESIS,
        multi_label: bool = False,
    ) -> list[Ranking]:
        labels, entailment = listed_labels(candidate_labels), list(map(entails, self.labels)).index(True)
        answers = []
        for text, _ in map(self.texts_in, inputs):
            pairs = [self.tokenize(text, hypothesis_template.format(it), "only_first") for it in labels]
            logits = np.concatenate([row["logits"] for row in self.run(list(map(self.as_row, pairs)))])
            if multi_label or len(labels) == 1:
                scores = softmax(logits[:, [0 if entailment else -1, entailment]])[:, 1]
            else:
                scores = softmax(logits[:, entailment])
            answers.append(ranked(labels, scores))
        return answers


def entails(label: object) -> bool:
    return str(label).lower().startswith("entail")
