"""The objects in a picture, each as a box with a class."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxship.data import media
from onnxship.data.columns import Columns
from onnxship.data.objects import objects_in
from onnxship.data.row import Row
from onnxship.gate.measures.boxes import Boxes
from onnxship.pipelines.base.hub_task import Encoded, Sample
from onnxship.pipelines.base.image import ImageTask, Picture


class ObjectDetection(ImageTask):
    name = "object-detection"
    architectures = ("ForObjectDetection",)
    auto_model = "AutoModelForObjectDetection"
    head = ("class_labels_classifier", "class_embed")
    columns = Columns(inputs=("image",), truths=("objects",))
    outputs = ("logits", "pred_boxes")
    takes_much_memory = True
    usage_output = """\
odds = np.exp(outputs["logits"][0].astype(float))
has_no_object_class = odds.shape[1] > config.num_labels
scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1] if has_no_object_class else odds / (1 + odds)
boxes = outputs["pred_boxes"][0] * np.tile(image.size, 2)  # The centre's x and y, the width and the height.
print([(config.id2label[label], boxes[query].round()) for query, label in np.argwhere(scores > 0.5)])"""

    @cached_property
    def measure(self) -> Boxes:
        return Boxes(labels=tuple(self.labels))

    def read(self, row: Row) -> Sample[Picture]:
        if objects := objects_in(row):
            known = [(one, self.class_id(one.category)) for one in objects.listed]
            listed = [one.model_copy(update={"category": index}) for one, index in known if index is not None]
            # A picture whose labels are all unknown is not one without objects.
            objects = replace(objects, listed=listed) if listed or not known else None
        return replace(super().read(row), label=objects)

    def content_hash(self, sample: Sample[Any]) -> str:
        digest = super().content_hash(sample)
        if sample.label:
            sample.label.check(*media.read_image(sample.input, sample.where).size, sample.where)
        return digest

    def encode_row(self, sample: Sample[Any]) -> tuple[Encoded, Any]:
        """The truth is given as in training: in shares of the picture with any padding that it got."""
        if not sample.label:
            return self.encode([sample]), None
        picture = media.read_image(sample.input, sample.where)
        batch = self.encode([replace(sample, input=picture)])
        (mask,) = batch.tensors.get("pixel_mask", np.ones((1, 1, 1)))
        scale = np.tile([mask[0].mean() / picture.width, mask[:, 0].mean() / picture.height], 2)
        return batch, [
            ((one.bbox * scale).tolist(), one.category, bool(one.iscrowd)) for one in sample.label.listed
        ]
