"""Texts and pairs of texts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError, padded
from onnxship.predict.tensors import MASK, Tensors
from onnxship.predict.tokenizer import WithTokenizer

TOKENS_AT_ONCE = 1024


class TextModel(WithTokenizer):
    """Takes a text or a pair of texts, and gives the graph's outputs by name."""

    example: ClassVar[Any] = "The train from Lisbon was wonderful."
    at_once: ClassVar[int] = 64

    def texts_in(self, given: Any) -> tuple[str, str | None]:
        if isinstance(given, Mapping):
            given = given.get("text", given.get("question")), given.get("text_pair", given.get("context"))
        texts = given if isinstance(given, tuple) else (given, None)
        if len(texts) != 2 or not (isinstance(texts[0], str) and isinstance(texts[1], str | None)):
            raise InputError('Give a text, or a pair as a tuple or as {"text": ..., "text_pair": ...}.')
        return texts[0], texts[1] or None

    def encode(self, given: Any, *_: Any, **options: Any) -> Tensors:
        return self.as_row(self.tokenize(*self.texts_in(given)))

    def as_row(self, tokens: Mapping[str, Any]) -> Tensors:
        if not tokens["input_ids"]:
            raise InputError("A text gives no token, and so the model has nothing to read. Leave it out.")
        return token_rows([tokens], self.tokens)

    def run(self, rows: list[Tensors]) -> list[Tensors]:
        """Rows of one length run together. Padding would cost time, and changes some models' answers."""
        if self.graph.fixed_length("input_ids"):
            return [self._run_padded(row) for row in rows]
        by_length = defaultdict(list)
        for index, row in enumerate(rows):
            by_length[row["input_ids"].size].append(index)
        answers: dict[int, Tensors] = {}
        for length, indices in by_length.items():
            most = max(TOKENS_AT_ONCE // length, 1)
            for part in (indices[start : start + most] for start in range(0, len(indices), most)):
                outputs = self.graph(
                    {name: np.concatenate([rows[it][name] for it in part]) for name in rows[0]}
                )
                for place, index in enumerate(part):
                    answers[index] = {name: output[place : place + 1] for name, output in outputs.items()}
        return [answers[index] for index in range(len(rows))]

    def _run_padded(self, row: Tensors) -> Tensors:
        length, side = row["input_ids"].shape[1], self.tokens["padding_side"]
        real = slice(length) if side == "right" else slice(-length, None)
        outputs = self.graph(self.fitted(row, self.tokens["pad_token_id"], side))
        by_token = [name for name, it in outputs.items() if it.ndim > 2 or name.endswith("_logits")]
        return outputs | {name: outputs[name][:, real] for name in by_token}


def token_rows(texts: Sequence[Mapping[str, Any]], tokens: Mapping[str, Any], length: int = 0) -> Tensors:
    """Tokenized texts as a batch, padded to the longest or to `length`."""
    rows = [{MASK: [1] * len(text["input_ids"]), **text} for text in texts]
    length, batch = max(length, *(len(row[MASK]) for row in rows)), {}
    for name in rows[0]:
        fill = tokens["pad_token_id"] if name == "input_ids" else 0
        parts = [np.array([row[name]], np.int64) for row in rows]
        batch[name] = np.concatenate(
            [
                it if it.shape[1] == length else padded(it, length, fill, tokens["padding_side"])
                for it in parts
            ]
        )
    return batch


def listed_labels(labels: str | Sequence[str]) -> list[str]:
    listed = (
        [it.strip() for it in labels.split(",") if it.strip()] if isinstance(labels, str) else list(labels)
    )
    if not listed:
        raise InputError('Give candidate_labels, such as ["travel", "food"].')
    return listed
