"""The span of a context that answers a question."""

from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError, softmax
from onnxship.predict.tensors import Tensors
from onnxship.predict.text import TextModel


class Answerer(TextModel):
    """Takes a question and its context, and gives the answer with its score and its place."""

    example: ClassVar[Any] = {"question": "Where does it start?", "context": "It runs from Lisbon to Madrid."}

    def predict(self, inputs: list[Any], *, max_answer_len: int = 30) -> list[dict[str, Any]]:
        if any(isinstance(given, str) for given in inputs):
            raise InputError('Give a question with its context, as {"question": ..., "context": ...}.')
        pairs = list(map(self.texts_in, inputs))
        tokens = [self.tokenize(*pair) for pair in pairs]
        rows = self.run(list(map(self.as_row, tokens)))
        return [
            _best_span(context or "", own.encodings[0], row, max_answer_len)
            for (_, context), own, row in zip(pairs, tokens, rows, strict=True)
        ]


def _best_span(context: str, encoding: Any, outputs: Tensors, longest: int) -> dict[str, Any]:
    inside = [index for index, part in enumerate(encoding.sequence_ids) if part == 1]
    if not inside:
        return {"answer": "", "score": 0.0, "start": 0, "end": 0}
    starts, ends = (softmax(outputs[name][0, inside]) for name in ("start_logits", "end_logits"))
    spans = np.tril(np.triu(np.outer(starts, ends)), longest - 1)
    first, last = divmod(int(spans.argmax()), len(inside))
    start, end = encoding.offsets[inside[first]][0], encoding.offsets[inside[last]][1]
    return {"answer": context[start:end], "score": float(spans.max()), "start": start, "end": end}
