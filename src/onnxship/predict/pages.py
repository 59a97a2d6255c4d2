"""A class for each word of a page, as LayoutLM reads it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError, softmax
from onnxship.predict.labels import WithLabels
from onnxship.predict.picture import open_picture
from onnxship.predict.tensors import Tensors
from onnxship.predict.text import TextModel

PAGE = 1000


def tokenize_page(tokenizer: Any, words: list[str], boxes: list[list[int]], **options: Any) -> Any:
    if hasattr(tokenizer, "cls_token_box"):
        return tokenizer(words, boxes=boxes, **options)
    tokens = tokenizer(words, is_split_into_words=True, **options)
    tokens["bbox"] = [[0] * 4, *(boxes[word] for word in tokens.word_ids()[1:-1]), [PAGE] * 4]
    return tokens


class PageTagger(WithLabels, TextModel):
    """Takes a page's tokens, their boxes from 0 to 1000 and its image, and gives each word's label."""

    example: ClassVar[Any] = {
        "tokens": ["Total", "due"],
        "boxes": [[100, 50, 180, 70], [190, 50, 240, 70]],
        "image": "photo.jpg",
    }

    def prepare(self) -> None:
        super().prepare()
        sees = "pixel_values" in self.graph.shapes
        self.scanner = self.load("AutoImageProcessor", backend="pil", apply_ocr=False) if sees else None

    def encode(self, given: Any) -> Tensors:
        row = self.as_row(self._tokens_of(given))
        if self.scanner:
            scan = open_picture(self, given.get("image"))
            row["pixel_values"] = np.asarray(self.scanner([scan], return_tensors="np")["pixel_values"])
        return row

    def predict(self, inputs: list[Any]) -> list[list[dict[str, Any]]]:
        answers = []
        for given in inputs:
            scores, tokens = softmax(self.outputs(given)["logits"][0]), self._tokens_of(given)
            spans = ((word, tokens.word_to_tokens(index)) for index, word in enumerate(given["tokens"]))
            firsts = [(word, scores[span.start]) for word, span in spans if span]
            answers.append(
                [
                    {"word": word, "label": self.labels[it.argmax()], "score": float(it.max())}
                    for word, it in firsts
                ]
            )
        return answers

    def _tokens_of(self, given: Any) -> Any:
        if not isinstance(given, Mapping) or not 0 < len(given.get("tokens", ())) == len(
            given.get("boxes", ())
        ):
            raise InputError('Give a page as {"tokens": [...], "boxes": [...]}, with a box for each token.')
        cut = {"truncation": bool(self.max_length), "max_length": self.max_length}
        return tokenize_page(self.tokenizer, given["tokens"], given["boxes"], **cut)
