"""A mask and a class for each thing in a picture: instance and panoptic segmentation."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from onnxship.core.model_files import saved_class
from onnxship.gate.measures.pixels import Segments
from onnxship.pipelines.base.image import ImageTask


class InstanceSegmentation(ImageTask):
    name = "image-segmentation"
    architectures = ("ForSegmentation", "ForInstanceSegmentation", "ForUniversalSegmentation")
    auto_model = "AutoModelForUniversalSegmentation"
    head = ("class_labels_classifier", "class_predictor")
    optional_outputs = ("pred_boxes",)
    takes_much_memory, most_samples = True, 64

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return cls.fits(architecture)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """A detector with a head for masks has other names than the models that were made for this."""
        is_detector = saved_class(self.config).endswith("ForSegmentation")
        return ("logits", "pred_masks") if is_detector else ("class_queries_logits", "masks_queries_logits")

    @cached_property
    def measure(self) -> Segments:
        return Segments(classes=self.outputs[0], output=self.outputs[1])

    @property
    def usage_output(self) -> str:
        return f"""\
classes, masks = outputs["{self.outputs[0]}"][0].argmax(axis=-1), outputs["{self.outputs[1]}"][0] > 0
# The last class is "nothing". The masks are smaller than the picture.
print([(config.id2label[it], mask.mean()) for it, mask in zip(classes, masks) if it in config.id2label])"""
