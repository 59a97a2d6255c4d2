"""A class for each pixel."""

from onnxship.gate.measures.pixels import PixelClasses
from onnxship.pipelines.base.image import ImageTask


class ImageSegmentation(ImageTask):
    name = "image-segmentation"
    architectures = ("ForSemanticSegmentation",)
    auto_model = "AutoModelForSemanticSegmentation"
    # Each picture has thousands of answers, and its scores can take a hundred megabytes of disk.
    takes_much_memory, most_samples = True, 64
    measure = PixelClasses()
    usage_output = """\
classes = outputs["logits"][0].argmax(axis=0)  # This map may be smaller than the picture.
print([config.id2label[label] for label in np.unique(classes)])"""
