"""A class for each token, as in named-entity recognition."""

from itertools import accumulate
from typing import Any, ClassVar

from onnxship.data.labels import LabelMatcher
from onnxship.data.row import Row
from onnxship.gate.measures.classes import TokenScores
from onnxship.pipelines.base.classification import WithClasses
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.text import Text, TextReader

SHOW_ANSWER = """\
tokens = processor.convert_ids_to_tokens(inputs["input_ids"][0])
print([(token, config.id2label[int(i)]) for token, i in zip(tokens, outputs["logits"][0].argmax(-1))])"""


class WordsReader(TextReader):
    columns = ("text", "tokens")

    def read(self, row: Row) -> Text:
        return Text(" ".join(row.texts("tokens"))) if _has_words(row) else super().read(row)


class TokenClassification(WithClasses):
    name = "token-classification"
    reads: ClassVar[type[TextReader]] = WordsReader
    reader: TextReader
    architectures = ("ForTokenClassification",)
    auto_model = "AutoModelForTokenClassification"
    truths = ("tags",)
    example = Example(show_answer=SHOW_ANSWER)

    @property
    def measure(self) -> TokenScores:
        return TokenScores(labels=tuple(self.labels))

    def label_of(self, row: Row, given: Any, classes: LabelMatcher) -> Any:
        """A `(first character, class)` pair for each word."""
        if not _has_words(row) or row.get("tags") is None:
            return None
        words = row.texts("tokens")
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        tags = tags_in(row, len(words), classes)
        return [(start, tag) for start, tag in zip(starts, tags, strict=False) if tag is not None]

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        if not sample.label or not self.reader.processor.is_fast:
            return None
        tokens = self.reader.tokenize(sample.input)
        placed = ((tokens.char_to_token(start), tag) for start, tag in sample.label)
        return [(token, tag) for token, tag in placed if token is not None]


def tags_in(row: Row, words: int, classes: LabelMatcher) -> list[int | None]:
    tags = row.words("tags")
    if tags is None or len(tags) != words:
        raise row.wrong("tags", f"a list with one tag for each of the {words} tokens")
    return list(map(classes.class_id, tags))


def _has_words(row: Row) -> bool:
    return "tokens" in row.values and (row.get("tokens") is not None or row.get("text") is None)
