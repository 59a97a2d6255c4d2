"""Pictures against the caller's own labels: as a whole, or object by object."""

from collections.abc import Sequence
from typing import Any, ClassVar

from onnxship.predict.base import sigmoid, softmax
from onnxship.predict.boxes import Found, objects_in
from onnxship.predict.labels import Ranking, ranked
from onnxship.predict.picture import PictureModel, open_picture
from onnxship.predict.tensors import MASK, Tensors
from onnxship.predict.text import listed_labels, token_rows
from onnxship.predict.tokenizer import WithTokenizer

CAPTION = "This is a photo of {}."


class LabelledPictureModel(WithTokenizer, PictureModel):
    example_options: ClassVar[dict[str, Any]] = {"candidate_labels": ["a person", "a car"]}
    template: ClassVar[str] = "{}"

    def encode(
        self, given: Any, candidate_labels: str | Sequence[str] = (), template: str | None = None
    ) -> Tensors:
        texts = [
            self.tokenize((template or self.template).format(it)) for it in listed_labels(candidate_labels)
        ]
        # A model without a mask is trained on texts that are padded to full length.
        length = 0 if MASK in self.graph.shapes else self.max_length or 0
        return self.pixels(open_picture(self, given)) | token_rows(texts, self.tokens, length)


class ZeroShotImageClassifier(LabelledPictureModel):
    """Takes a picture and candidate_labels, and gives those with their scores, the best first."""

    template = CAPTION

    def predict(
        self, inputs: list[Any], *, candidate_labels: str | Sequence[str], hypothesis_template: str = CAPTION
    ) -> list[Ranking]:
        labels = listed_labels(candidate_labels)
        activation = sigmoid if "siglip" in self.config["model_type"] else softmax
        rows = (self.graph(self.encode(given, labels, hypothesis_template)) for given in inputs)
        return [ranked(labels, activation(row["logits_per_image"][0])) for row in rows]


class ZeroShotDetector(LabelledPictureModel):
    """Takes a picture and candidate_labels, and gives the objects that fit one, with boxes in its pixels."""

    def predict(
        self, inputs: list[Any], *, candidate_labels: str | Sequence[str], threshold: float = 0.1
    ) -> list[Found]:
        labels, answers = listed_labels(candidate_labels), []
        for picture in (open_picture(self, given) for given in inputs):
            side = max(picture.size)  # Where a picture is padded to a square, the boxes are shares of that.
            size = (side, side) if getattr(self.processor, "do_pad", False) else picture.size
            answers.append(objects_in(self.graph(self.encode(picture, labels)), labels, size, threshold))
        return answers
