"""COCO's mean average precision, in two steps, so that an interval can resample the pictures.

pycocotools matches each picture's boxes. Its own summing up is too slow to repeat a thousand times.
"""

from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from onnxship.core.tensors import Array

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
