"""A model's classes, and its scores for them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onnxship.predict.base import Predictor, sigmoid, softmax
from onnxship.predict.tensors import Array

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "softmax": softmax,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "identity": np.asarray,
}
Ranking = list[dict[str, Any]]


def class_names(config: Mapping[str, Any]) -> list[str]:
    if "pretrained_cfg" in config:  # A model of timm's.
        return config.get("label_names") or numbered_classes(config.get("num_classes", 0))
    names = config.get("id2label") or dict(enumerate(numbered_classes(config.get("num_labels", 2))))
    return [str(names[index]) for index in sorted(names, key=int)]


def numbered_classes(count: int) -> list[str]:
    return [f"LABEL_{index}" for index in range(count)]


def ranked(labels: Sequence[str], scores: Array, top_k: int | None = None) -> Ranking:
    best = np.argsort(-scores, kind="stable")[:top_k].tolist()
    return [{"label": labels[index], "score": float(scores[index])} for index in best]


class WithLabels(Predictor):
    @cached_property
    def labels(self) -> list[str]:
        return self.settings.get("labels") or class_names(self.config)


class Classifier(WithLabels):
    @cached_property
    def activation(self) -> str:
        """As transformers' pipelines choose it, unless the model's own library has another."""
        problem = self.config.get("problem_type")
        each_alone = problem == "multi_label_classification" or len(self.labels) == 1
        usual = "identity" if problem == "regression" else "sigmoid" if each_alone else "softmax"
        return self.settings.get("activation", usual)

    def predict(self, inputs: list[Any], *, top_k: int | None = 5) -> list[Ranking]:
        rows, activation = self.run([self.encode(given) for given in inputs]), ACTIVATIONS[self.activation]
        return [ranked(self.labels, activation(row["logits"][0]), top_k) for row in rows]
