"""The span of a context that answers a question."""

from operator import itemgetter
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError, softmax
from onnxship.predict.tensors import Array
from onnxship.predict.text import TextModel


class Answerer(TextModel):
    """Takes a question and its context, and gives the answer with its score and its place."""

    example: ClassVar[Any] = {"question": "Where does it start?", "context": "It runs from Lisbon to Madrid."}

    def predict(self, inputs: list[Any], *, max_answer_len: int = 30) -> list[dict[str, Any]]:
        if any(isinstance(given, str) for given in inputs):
            raise InputError('Give a question with its context, as {"question": ..., "context": ...}.')
        pairs = map(self.texts_in, inputs)
        return [self._answer(question, context or "", max_answer_len) for question, context in pairs]

    def _answer(self, question: str, context: str, longest: int) -> dict[str, Any]:
        """A context that is too long is read in windows that overlap by half. The highest logits win."""
        best, offset = (-np.inf, {"answer": "", "score": 0.0, "start": 0, "end": 0}), 0
        while True:
            tokens = self.tokenize(question, context[offset:] or None)
            (encoding,), (outputs,) = tokens.encodings, self.run([self.as_row(tokens)])
            inside = [index for index, part in enumerate(encoding.sequence_ids) if part == 1]
            if not inside:
                return best[1]
            places = offset + np.array(encoding.offsets)[inside]
            logits = [outputs[name][0, inside] for name in ("start_logits", "end_logits")]
            best = max(best, _best_span(context, places, *logits, longest=longest), key=itemgetter(0))
            was_cut = len(encoding.ids) == self.max_length and context[places[-1, 1] :].strip()
            if not was_cut or places[len(places) // 2, 0] <= offset:
                return best[1]
            offset = int(places[len(places) // 2, 0])


def _best_span(context: str, places: Array, *logits: Array, longest: int) -> tuple[float, dict[str, Any]]:
    """The sum of its two logits, and the answer. `places` has each token's start and end in the context."""
    spans = np.tril(np.triu(np.outer(*map(softmax, logits))), longest - 1)
    first, last = divmod(int(spans.argmax()), len(places))
    start, end = int(places[first, 0]), int(places[last, 1])
    answer = {"answer": context[start:end], "score": float(spans.max()), "start": start, "end": end}
    return float(logits[0][first] + logits[1][last]), answer
