"""The objects in a picture, each as a box with a class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxship.predict.base import sigmoid, softmax
from onnxship.predict.labels import WithLabels
from onnxship.predict.picture import PictureModel, open_picture
from onnxship.predict.tensors import Array, Tensors

Found = list[dict[str, Any]]


def best_boxes(outputs: Tensors, classes: int, most: int | None) -> tuple[Array, Array, Array]:
    """Boxes, classes and scores, the best first. A box is its left, top, width and height, from 0 to 1.

    As transformers' processors read them: a model without a class for "no object" uses a sigmoid.
    """
    logits = outputs["logits"].reshape(-1, outputs["logits"].shape[-1])
    if logits.shape[1] > classes:
        scores = softmax(logits)[:, :-1]
        best = np.arange(len(scores)) * scores.shape[1] + scores.argmax(axis=1)
    else:
        scores, best = sigmoid(logits), np.arange(logits.size)
    best = best[np.argsort(-scores.ravel()[best], kind="stable")[:most]]
    queries, found = np.divmod(best, scores.shape[1])
    centres, sizes = np.hsplit(outputs["pred_boxes"].reshape(-1, 4)[queries], 2)
    return np.hstack([centres - sizes / 2, sizes]).astype(float), found, scores.flat[best]


def objects_in(
    outputs: Tensors, labels: Sequence[str], size: tuple[int, int], threshold: float, most: int | None = None
) -> Found:
    """In the pixels of a picture of this width and height."""
    boxes, classes, scores = best_boxes(outputs, len(labels), most)
    corners = (np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) * np.tile(size, 2)).astype(int).tolist()
    edges = ("xmin", "ymin", "xmax", "ymax")
    return [
        {"score": score, "label": labels[index], "box": dict(zip(edges, box, strict=True))}
        for box, index, score in zip(corners, classes.tolist(), scores.tolist(), strict=True)
        if score > threshold
    ]


class Detector(WithLabels, PictureModel):
    """Takes a picture, and gives its objects, each with a label, a score and a box in its pixels."""

    def predict(self, inputs: list[Any], *, threshold: float = 0.5) -> list[Found]:
        pictures = (open_picture(self, given) for given in inputs)
        return [self.answer(self.graph(self.pixels(it)), it.size, threshold) for it in pictures]

    def answer(self, outputs: Tensors, size: tuple[int, int], threshold: float = 0.5) -> Found:
        most = self.settings.get("most_boxes") or outputs["logits"].shape[1]
        return objects_in(outputs, self.labels, size, threshold, most)
