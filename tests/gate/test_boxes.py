from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from onnxship.gate.measures.boxes import Boxes

MEASURE = Boxes(labels=("cat", "dog", "bird"))
LEFT, RIGHT = [0.2, 0.5, 0.2, 0.4], [0.7, 0.5, 0.2, 0.4]


def answer(*found):
    """From (box, class, score) triples, for a model that has a class for "no object"."""
    shares = np.full((len(found), 4), 1e-9)
    for row, (_, label, score) in zip(shares, found, strict=True):
        row[[label, 3]] = score, 1 - score
    return {"logits": np.log(shares)[None], "pred_boxes": np.array([[box for box, _, _ in found]])}


@pytest.mark.parametrize(
    ("given", "counts"),
    [
        pytest.param([(RIGHT, 1, 0.55), (LEFT, 0, 0.9)], (2, 2), id="other queries"),
        pytest.param([(LEFT, 0, 0.9), (RIGHT, 1, 0.45)], (2, 2), id="just below the threshold"),
        pytest.param([(LEFT, 0, 0.9), (RIGHT, 1, 0.1)], (1, 2), id="lost"),
        pytest.param([(LEFT, 0, 0.6), (RIGHT, 1, 0.55)], (1, 3), id="far less sure"),
        pytest.param([(LEFT, 2, 0.9), (RIGHT, 1, 0.55)], (1, 3), id="another class"),
        pytest.param([([0.25, 0.5, 0.2, 0.4], 0, 0.9), (RIGHT, 1, 0.55)], (1, 3), id="moved"),
        pytest.param([(LEFT, 0, 0.9), (LEFT, 0, 0.9), (RIGHT, 1, 0.55)], (2, 3), id="found twice"),
    ],
)
def test_boxes_are_matched_by_place_class_and_score(given, counts):
    assert MEASURE.observe(answer((LEFT, 0, 0.9), (RIGHT, 1, 0.55)), answer(*given), None) == counts


def test_pictures_without_a_confident_box_prove_nothing():
    nothing = answer((LEFT, 0, 0.2))
    (agreement,) = MEASURE.figures([MEASURE.observe(nothing, nothing, None)])
    assert agreement.value is None and "no boxes" in agreement.note
    assert MEASURE.in_words(nothing, None) == "no object"
    assert MEASURE.in_words(answer((LEFT, 1, 0.9), (RIGHT, 1, 0.6)), None) == "2 dog"


def coco(pictures):
    dataset = COCO()
    boxes = [box | {"image_id": number} for number, own in enumerate(pictures) for box in own]
    dataset.dataset = {
        "images": [{"id": number} for number in range(len(pictures))],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [box | {"id": number, "area": 1} for number, box in enumerate(boxes, 1)],
    }
    dataset.createIndex()
    return dataset


@pytest.mark.parametrize(
    ("processor", "width"), [("Detr", 4), ("DeformableDetr", 3)], ids=["softmax", "sigmoid"]
)
def test_map_is_what_pycocotools_makes_of_transformers_boxes(processor, width):
    processor, random = getattr(transformers, f"{processor}ImageProcessorPil")(), np.random.default_rng(0)
    rows, real, found = [], [], []
    for objects in random.integers(6, size=12):
        logits, boxes = random.normal(size=(1, 40, width)), random.uniform(0.2, 0.6, (1, 40, 4))
        truth = []
        for query in range(objects):
            x, y, wide, high = boxes[0, query] + random.normal(0, 0.02, 4)
            truth.append(([x - wide / 2, y - high / 2, wide, high], query % 3, query == 4))
            logits[0, query, query % 3] += 2
        rows.append(MEASURE.score({"logits": logits, "pred_boxes": boxes}, truth))
        real.append([{"bbox": box, "category_id": label, "iscrowd": crowd} for box, label, crowd in truth])
        outputs = SimpleNamespace(logits=torch.tensor(logits), pred_boxes=torch.tensor(boxes))
        (theirs,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(1, 1)])
        theirs["boxes"][:, 2:] -= theirs["boxes"][:, :2]
        parts = zip(*(theirs[name].tolist() for name in ("boxes", "labels", "scores")), strict=True)
        found.append([{"bbox": box, "category_id": label, "score": score} for box, label, score in parts])
    evaluation = COCOeval(coco(real), coco(found), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()

    assert 0.1 < evaluation.stats[0] < 0.9
    low, high = MEASURE.label_metric.interval(np.array(rows))
    assert low < evaluation.stats[0] < high
    assert MEASURE.label_metric.compute(np.array(rows)) == pytest.approx(evaluation.stats[0])
