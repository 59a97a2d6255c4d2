"""A mask and a class for each thing in a picture: instance and panoptic segmentation."""

from functools import cached_property

from onnxship.core.model_files import saved_class
from onnxship.gate.measures.pixels import Segments
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.picture import CostlyPictureReader


class InstanceSegmentation(Head):
    name = "image-segmentation"
    reads = CostlyPictureReader
    architectures = ("ForSegmentation", "ForInstanceSegmentation", "ForUniversalSegmentation")
    goes_first = True
    auto_model = "AutoModelForUniversalSegmentation"
    weight_names = ("class_labels_classifier", "class_predictor")
    optional_outputs = ("pred_boxes",)
    most_samples = 64

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """A detector with a head for masks has other names than the models that were made for this."""
        is_detector = saved_class(self.config).endswith("ForSegmentation")
        return ("logits", "pred_masks") if is_detector else ("class_queries_logits", "masks_queries_logits")

    @cached_property
    def measure(self) -> Segments:
        return Segments(classes=self.outputs[0], output=self.outputs[1])

    @property
    def example(self) -> Example:
        lines = f"""\
classes, masks = outputs["{self.outputs[0]}"][0].argmax(axis=-1), outputs["{self.outputs[1]}"][0] > 0
# The last class is "nothing". The masks are smaller than the picture.
print([(config.id2label[it], mask.mean()) for it, mask in zip(classes, masks) if it in config.id2label])"""
        return Example(show_answer=lines)
