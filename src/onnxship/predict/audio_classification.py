"""Classes for a recording."""

from onnxship.predict.labels import Classifier
from onnxship.predict.sound import SoundModel


class AudioClassifier(Classifier, SoundModel):
    """Takes a recording, and gives labels with their scores, the best first."""
