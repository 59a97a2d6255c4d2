"""The token behind a mask."""

from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError, softmax
from onnxship.predict.tensors import Array, Tensors
from onnxship.predict.text import TextModel


class MaskFiller(TextModel):
    """Takes a text with [MASK] in it, and gives the likeliest tokens: one list, or one for each mask."""

    example: ClassVar[Any] = "The train was very [MASK]."

    def encode(self, given: Any) -> Tensors:
        return super().encode(self.texts_in(given)[0].replace("[MASK]", self.tokens["mask_token"]))

    def predict(self, inputs: list[Any], *, top_k: int = 5) -> list[Any]:
        rows, answers = list(map(self.encode, inputs)), []
        for row, outputs in zip(rows, self.run(rows), strict=True):
            masked = outputs["logits"][row["input_ids"] == self.tokens["mask_token_id"]]
            if not len(masked):
                raise InputError("A text has no [MASK] among the tokens that the model reads. Put one in.")
            found = [self._likeliest(scores, top_k) for scores in softmax(masked)]
            answers.append(found[0] if len(found) == 1 else found)
        return answers

    def _likeliest(self, scores: Array, count: int) -> list[dict[str, Any]]:
        return [
            {"score": float(scores[token]), "token": token, "token_str": self.tokenizer.decode([token])}
            for token in np.argsort(-scores, kind="stable")[:count].tolist()
        ]
