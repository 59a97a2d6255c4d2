"""A class for each token, as in named-entity recognition."""

from itertools import accumulate
from typing import Any

from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.classes import TokenScores
from onnxship.pipelines.base.hub_task import Encoded, Sample
from onnxship.pipelines.base.text import Text, TextTask


class TokenClassification(TextTask):
    name = "token-classification"
    architectures = ("ForTokenClassification",)
    auto_model = "AutoModelForTokenClassification"
    columns = Columns(inputs=("text", "tokens"), truths=("tags",))
    usage_output = """\
tokens = processor.convert_ids_to_tokens(inputs["input_ids"][0])
print([(token, config.id2label[int(i)]) for token, i in zip(tokens, outputs["logits"][0].argmax(-1))])"""

    @property
    def measure(self) -> TokenScores:
        return TokenScores(labels=tuple(self.labels))

    def read(self, row: Row) -> Sample[Text]:
        """The label is a `(first character, class)` pair for each word."""
        if "tokens" not in row.values or (row.get("tokens") is None and row.get("text") is not None):
            return super().read(row)
        words, tags = row.texts("tokens"), row.words("tags")
        text = Text(" ".join(words))
        if row.get("tags") is None:
            return Sample(text, row.where)
        if tags is None or len(tags) != len(words):
            raise row.wrong("tags", f"a list with one tag for each of the {len(words)} tokens")
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        known = [
            (start, tag)
            for start, tag in zip(starts, map(self.class_id, tags), strict=False)
            if tag is not None
        ]
        return Sample(text, row.where, known)

    def encode_row(self, sample: Sample[Text]) -> tuple[Encoded, Any]:
        batch = self.encode([sample])
        if not sample.label or not self.processor.is_fast:
            return batch, None
        tokens = self.tokenize(sample.input)
        placed = ((tokens.char_to_token(start), tag) for start, tag in sample.label)
        return batch, [(token, tag) for token, tag in placed if token is not None]
