"""Which of several texts follows from a first one."""

from collections.abc import Mapping
from typing import Any, ClassVar

from onnxship.predict.base import InputError, softmax
from onnxship.predict.labels import Ranking, ranked
from onnxship.predict.tensors import Tensors
from onnxship.predict.text import TextModel, token_rows


class Chooser(TextModel):
    """Takes a text with its choices, and gives those with their scores, the best first."""

    example: ClassVar[Any] = {"text": "The train from Lisbon was", "choices": ["late.", "a kind of cheese."]}

    def encode(self, given: Any) -> Tensors:
        if not (isinstance(given, Mapping) and isinstance(given.get("choices"), list) and given["choices"]):
            raise InputError('Give a text with its choices, as {"text": ..., "choices": [...]}.')
        pairs = [self.tokenize(*self.texts_in((given.get("text"), choice))) for choice in given["choices"]]
        return {name: array[None] for name, array in token_rows(pairs, self.tokens).items()}

    def predict(self, inputs: list[Any]) -> list[Ranking]:
        scores = [softmax(self.outputs(given)["logits"][0]) for given in inputs]
        return [ranked(given["choices"], own) for given, own in zip(inputs, scores, strict=True)]
