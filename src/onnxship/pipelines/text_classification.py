"""One class, several labels or one score, for a text or a pair of texts."""

from collections.abc import Iterator
from typing import Any, ClassVar

import xxhash

from onnxship.data import builtin
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.scores import Scores
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.hub_task import Encoded, Sample
from onnxship.pipelines.base.text import Text, TextTask

QUERY, PASSAGE = "When does the train leave?", "The train to Lisbon leaves at noon."
PAIR_EXAMPLE = f"""\
# A reranker scores a query with a text. For a model that scores one text, leave the query out.
query, text = "{QUERY}", "{PASSAGE}"
inputs = processor(query, text, truncation=True, return_tensors="np")"""


class TextClassification(Classification[Text], TextTask):
    name = "text-classification"
    aliases: ClassVar[tuple[str, ...]] = ("text-ranking", "zero-shot-classification")
    architectures: ClassVar[tuple[str, ...]] = ("ForSequenceClassification",)
    auto_model = "AutoModelForSequenceClassification"
    columns = Columns(inputs=("text", "text_pair"), truths=("label", "score"))
    takes_pairs = True

    def inspect(self, model: Any) -> None:
        """A decoder classifies at the last token that is not padding, and its config may not say which is.

        If the tokenizer ends each text with that very token, naming it would change the answer.
        """
        super().inspect(model)
        if len(self.labels) == 1:
            self.usage_input, self.js_model = PAIR_EXAMPLE, self.auto_model
            self.js_arguments = f'"{QUERY}", {{ text_pair: "{PASSAGE}", truncation: true }}'
        config = model.config.get_text_config()
        if getattr(config, "pad_token_id", 0) is None and not self.files.preprocess:
            padding = self.processor.pad_token_id
            config.pad_token_id = None if self.processor("a").input_ids[-1:] == [padding] else padding

    def builtin_rows(self) -> Iterator[Row]:
        return self._rows_of(builtin.sentences())

    def more_builtin_rows(self) -> Iterator[Row]:
        """A text has one answer, so that among few, a single close call would miss a limit of 98%."""
        return self._rows_of(builtin.more_sentences())

    def _rows_of(self, texts: list[str]) -> Iterator[Row]:
        for index, text in enumerate(texts):
            paired = len(self.labels) == 1 or index % 4 == 3
            yield Row({"text": text, "text_pair": texts[index // 2 * 2] if paired else None}, builtin.WHERE)

    def read(self, row: Row) -> Sample[Text]:
        return Sample(Text(row.text("text"), row.optional_text("text_pair")), row.where, self.truth(row))

    def encode_row(self, sample: Sample[Text]) -> tuple[Encoded, Any]:
        """A reranker's pairs with the same first text are the candidates of one query."""
        batch, label = super().encode_row(sample)
        if label is not None and sample.input.second and isinstance(self.measure, Scores):
            return batch, [label, xxhash.xxh32_intdigest(sample.input.first.encode())]
        return batch, label
