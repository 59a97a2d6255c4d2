"""The entities in a text, grouped as by the "simple" strategy of transformers' pipeline."""

from typing import Any, NamedTuple

import numpy as np

from onnxship.predict.base import softmax
from onnxship.predict.labels import WithLabels
from onnxship.predict.tensors import Array
from onnxship.predict.text import TextModel


class Tagged(NamedTuple):
    token: str
    start: int
    end: int
    label: str
    score: float

    @property
    def kind(self) -> str:
        return self.label[2:] if self.label.startswith(("B-", "I-")) else self.label


class Tagger(WithLabels, TextModel):
    """Takes a text, and gives its entities, each with its kind, its score and its place."""

    def predict(self, inputs: list[Any]) -> list[list[dict[str, Any]]]:
        texts = [self.texts_in(given)[0] for given in inputs]
        tokens = list(map(self.tokenize, texts))
        rows = self.run(list(map(self.as_row, tokens)))
        return [
            self._entities(self._tagged(text, own.encodings[0], softmax(row["logits"][0])))
            for text, own, row in zip(texts, tokens, rows, strict=True)
        ]

    def _tagged(self, text: str, encoding: Any, scores: Array) -> list[Tagged]:
        tagged, places = [], zip(encoding.offsets, encoding.special_tokens_mask, strict=True)
        for token, ((start, end), is_special), own in zip(encoding.ids, places, scores, strict=True):
            if not is_special:
                is_known = token != self.tokens["unk_token_id"]
                spelt = self.tokenizer.convert_ids_to_tokens(token) if is_known else text[start:end]
                tagged.append(Tagged(spelt, start, end, self.labels[own.argmax()], own.max()))
        return tagged

    def _entities(self, tagged: list[Tagged]) -> list[dict[str, Any]]:
        groups: list[list[Tagged]] = []
        for token in tagged:
            if groups and token.kind == groups[-1][-1].kind and not token.label.startswith("B-"):
                groups[-1].append(token)
            else:
                groups.append([token])
        entities = [
            {
                "entity_group": group[0].label.split("-", 1)[-1],
                "score": float(np.mean([it.score for it in group])),
                "word": self.tokenizer.convert_tokens_to_string([it.token for it in group]),
                "start": group[0].start,
                "end": group[-1].end,
            }
            for group in groups
        ]
        return [entity for entity in entities if entity["entity_group"] != "O"]
