"""A detector's boxes, each with a class and a score: their agreement, and COCO's mean average precision.

That takes two steps, so that an interval can resample the pictures. pycocotools matches each picture's boxes.
Its own summing up is too slow to repeat a thousand times.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxship.core.libraries import import_extra
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.predict.boxes import best_boxes

LEAST_IOU, MOST_SCORE_GAP = 0.75, 0.25
MOST_BOXES, IOU_LEVELS = 100, 10
RECALLS = np.linspace(0, 1, 101)
WIDTH = 2 + 2 * IOU_LEVELS
"""A detection's class and score, whether it is right at each level of IoU, and whether it counts there."""

LabelledBox = tuple[Sequence[float], int, bool]
"""A box, its class, and whether it marks a crowd."""


class Detections(NamedTuple):
    boxes: Array
    """Left, top, width and height, as shares of the picture's size."""
    classes: Array
    scores: Array


def outcomes(found: Detections, truth: Sequence[LabelledBox], classes: int) -> list[float]:
    """One picture as a row of fixed length: its detections, and then its count of objects in each class."""
    from pycocotools.cocoeval import COCOeval

    real = [{"bbox": box, "category_id": label, "iscrowd": crowd} for box, label, crowd in truth]
    given = [
        {"bbox": box, "category_id": label, "score": score}
        for box, label, score in zip(*(part.tolist() for part in found), strict=True)
    ]
    with redirect_stdout(StringIO()):
        evaluation = COCOeval(_picture(real, classes), _picture(given, classes), "bbox")
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
    detections, objects = [], np.zeros(classes)
    for one in filter(None, evaluation.evalImgs):
        label = one["category_id"]
        objects[label] = np.sum(one["gtIgnore"] == 0)
        for score, match, ignored in zip(one["dtScores"], one["dtMatches"].T, one["dtIgnore"].T, strict=True):
            detections += [label, score, *((match > 0) & ~ignored), *~ignored]
    return np.r_[detections, np.zeros(MOST_BOXES * WIDTH - len(detections)), objects].tolist()


def mean_average_precision(pictures: Array) -> float:
    """Over the classes that have objects, and over IoU from 0.5 to 0.95."""
    detections = pictures[:, : MOST_BOXES * WIDTH].reshape(-1, WIDTH)
    objects = pictures[:, MOST_BOXES * WIDTH :].sum(axis=0)
    precisions = []
    for label in np.flatnonzero(objects):
        own = detections[detections[:, 0] == label]
        own = own[np.argsort(-own[:, 1], kind="stable")]
        for right, counted in own[:, 2:].cumsum(axis=0).T.reshape(2, IOU_LEVELS, -1).swapaxes(0, 1):
            best_from_here = np.maximum.accumulate((right / counted.clip(min=1))[::-1])[::-1]
            precisions.append(np.r_[best_from_here, 0][np.searchsorted(right / objects[label], RECALLS)])
    return float(np.mean(precisions)) if precisions else 0.0


def _picture(boxes: list[dict[str, Any]], classes: int) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": 0}],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [
            box | {"id": number, "image_id": 0, "area": 1} for number, box in enumerate(boxes, 1)
        ],
    }
    coco.createIndex()
    return coco


class MeanAveragePrecision(LabelMetric):
    def interval(self, counts: Array) -> tuple[float, float]:
        """A resample has fewer distinct pictures, which raises its score. So the interval is recentred."""
        (low, high), value = super().interval(counts), self.compute(counts)
        return max(value - (high - low) / 2, 0), min(value + (high - low) / 2, 1)


class Boxes(Measure):
    """The truth is a list of `LabelledBox`."""

    labels: tuple[str, ...]
    unit: str = "boxes"
    confident: float = 0.5
    label_metric: ClassVar[LabelMetric] = MeanAveragePrecision("map", mean_average_precision, unit="pictures")

    @property
    def limits(self) -> Limits:
        """A run checks its budget against these before any long work, so a missing extra shows here."""
        import_extra("pycocotools", "detection", "Comparing boxes")
        return {"agreement": Limit(0.95, 0.9, counted=True)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        """How many pairs of boxes match, and how many confident boxes there are, a pair counting once.

        A box may match one that is not confident, so that crossing the threshold by a hair is no miss.
        """
        from pycocotools.mask import iou

        theirs, ours = self._detections(expected), self._detections(actual)
        overlaps = iou(theirs.boxes, ours.boxes, [False] * len(ours.boxes))
        confident = (theirs.scores[:, None] >= self.confident).astype(int) + (ours.scores >= self.confident)
        alike = (theirs.classes[:, None] == ours.classes) & (overlaps >= LEAST_IOU) & (confident > 0)
        alike &= np.abs(theirs.scores[:, None] - ours.scores) <= MOST_SCORE_GAP
        merit = np.where(alike, confident + overlaps, 0)
        pairs, unmatched = 0, (theirs.scores >= self.confident).sum() + (ours.scores >= self.confident).sum()
        while merit.any():
            row, column = divmod(int(merit.argmax()), merit.shape[1])
            merit[row] = merit[:, column] = 0
            pairs, unmatched = pairs + 1, unmatched - confident[row, column]
        return pairs, pairs + unmatched

    def score(self, answer: Tensors, truth: Any) -> Counts | None:
        return None if truth is None else outcomes(self._detections(answer), truth, len(self.labels))

    def in_words(self, answer: Tensors, truth: Any) -> str:
        found = self._detections(answer)
        counts = Counter(self.labels[index] for index in found.classes[found.scores >= self.confident])
        return ", ".join(f"{count} {label}" for label, count in sorted(counts.items())) or "no object"

    def _detections(self, answer: Tensors) -> Detections:
        return Detections(*best_boxes(answer, len(self.labels), MOST_BOXES))
