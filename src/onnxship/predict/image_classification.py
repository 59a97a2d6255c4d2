"""Classes for a picture."""

from onnxship.predict.labels import Classifier
from onnxship.predict.picture import PictureModel


class ImageClassifier(Classifier, PictureModel):
    """Takes a picture, and gives labels with their scores, the best first."""
