"""Text from a picture, by an encoder-decoder."""

from onnxship.predict.generation import Generator
from onnxship.predict.picture import PictureModel


class Captioner(Generator, PictureModel):
    """Takes a picture, and gives the text that the model reads in it or writes of it."""
