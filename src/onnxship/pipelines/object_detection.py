"""The objects in a picture, each as a box with a class."""

from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np

from onnxship.data import media
from onnxship.data.objects import Objects, objects_in
from onnxship.data.row import Row
from onnxship.gate.measures.boxes import Boxes
from onnxship.pipelines.base.classification import WithClasses
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.picture import CostlyPictureReader
from onnxship.predict.boxes import Detector


class ObjectDetection(WithClasses):
    name = "object-detection"
    reads = CostlyPictureReader
    architectures = ("ForObjectDetection",)
    auto_model = "AutoModelForObjectDetection"
    weight_names = ("class_labels_classifier", "class_embed")
    outputs = ("logits", "pred_boxes")
    truths = ("objects",)
    predictor = Detector

    @cached_property
    def measure(self) -> Boxes:
        return Boxes(labels=tuple(self.labels))

    @property
    def predict_settings(self) -> dict[str, Any]:
        """Some processors keep a fixed number of boxes. The others keep one for each query."""
        finish = getattr(self.reader.processor, "post_process_object_detection", None)
        top_k = signature(finish).parameters.get("top_k") if finish else None
        return {"most_boxes": top_k and top_k.default}

    def label_of(self, row: Row, given: Any) -> Objects | None:
        if (objects := objects_in(row)) is None:
            return None
        known = [(one, self.classes.class_id(one.category)) for one in objects.listed]
        listed = [one.model_copy(update={"category": index}) for one, index in known if index is not None]
        # A picture whose labels are all unknown is not one without objects.
        return replace(objects, listed=listed) if listed or not known else None

    def check_label(self, sample: Sample[Any]) -> None:
        if sample.label:
            sample.label.check(*media.read_image(sample.input, sample.where).size, sample.where)

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        """As in training: in shares of the picture with any padding that it got."""
        if not sample.label:
            return None
        (mask,), (size,) = batch.tensors.get("pixel_mask", np.ones((1, 1, 1))), batch.sizes
        scale = np.tile(np.divide([mask[0].mean(), mask[:, 0].mean()], size), 2)
        return [((it.bbox * scale).tolist(), it.category, bool(it.iscrowd)) for it in sample.label.listed]
