"""Classes or a score for a text, or for a pair of texts."""

from onnxship.predict.labels import Classifier
from onnxship.predict.prompts import PromptedModel


class TextClassifier(Classifier, PromptedModel):
    """Takes a text or a pair of texts, and gives labels with their scores, the best first."""
