"""The regions of a picture: a class for each pixel, or a mask and a class for each thing."""

from onnxship.core.model_files import saved_class
from onnxship.gate.measures.signals import PixelClasses, Segments
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.picture import CostlyPictureReader
from onnxship.predict.maps import Segmenter


class ImageSegmentation(Head):
    name = "image-segmentation"
    reads = CostlyPictureReader
    architectures = ("ForSemanticSegmentation",)
    auto_model = "AutoModelForSemanticSegmentation"
    # Each picture has thousands of answers, and its scores can take a hundred megabytes of disk.
    most_samples = 64
    measure = PixelClasses()
    predictor = Segmenter


class InstanceSegmentation(Head):
    """Instance and panoptic segmentation."""

    name = "image-segmentation"
    reads = CostlyPictureReader
    architectures = ("ForSegmentation", "ForInstanceSegmentation", "ForUniversalSegmentation")
    goes_first = True
    auto_model = "AutoModelForUniversalSegmentation"
    weight_names = ("class_labels_classifier", "class_predictor")
    optional_outputs = ("pred_boxes",)
    most_samples = 64

    def __init__(self, reader: CostlyPictureReader) -> None:
        super().__init__(reader)
        classes, masks = "class_queries_logits", "masks_queries_logits"
        if saved_class(self.config).endswith("ForSegmentation"):  # A detector with a head for masks.
            classes, masks = "logits", "pred_masks"
        self.outputs, self.measure = (classes, masks), Segments(classes=classes, output=masks)
