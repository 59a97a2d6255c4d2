"""A class for a picture."""

from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.readers.picture import PictureReader
from onnxship.predict.image_classification import ImageClassifier


class ImageClassification(Classification):
    name = "image-classification"
    reads = PictureReader
    architectures = ("ForImageClassification", "ForImageClassificationWithTeacher")
    auto_model = "AutoModelForImageClassification"
    weight_names = ("classifier", "head", "fc.")
    predictor = ImageClassifier
