"""A class for each pixel."""

from onnxship.gate.measures.pixels import PixelClasses
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.picture import CostlyPictureReader

SHOW_ANSWER = """\
classes = outputs["logits"][0].argmax(axis=0)  # This map may be smaller than the picture.
print([config.id2label[label] for label in np.unique(classes)])"""


class ImageSegmentation(Head):
    name = "image-segmentation"
    reads = CostlyPictureReader
    architectures = ("ForSemanticSegmentation",)
    auto_model = "AutoModelForSemanticSegmentation"
    # Each picture has thousands of answers, and its scores can take a hundred megabytes of disk.
    most_samples = 64
    measure = PixelClasses()
    example = Example(show_answer=SHOW_ANSWER)
