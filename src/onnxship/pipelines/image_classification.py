"""A class for a picture."""

from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.readers.picture import PictureReader


class ImageClassification(Classification):
    name = "image-classification"
    reads = PictureReader
    architectures = ("ForImageClassification", "ForImageClassificationWithTeacher")
    auto_model = "AutoModelForImageClassification"
    weight_names = ("classifier", "head", "fc.")
