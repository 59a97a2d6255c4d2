"""One class, several labels or one score, for a text or a pair of texts."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import xxhash

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, read_json
from onnxship.data import builtin
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.scores import Scores
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.sentence_folder import unsupported
from onnxship.pipelines.base.sentence_text import EXAMPLE, SentenceText
from onnxship.pipelines.base.text import Text
from onnxship.settings.records import UserFiles

QUERY, PASSAGE = "When does the train leave?", "The train to Lisbon leaves at noon."
OF_A_PAIR = f"""\
# A reranker scores a query with a text. For a model that scores one text, leave the query out.
query, text = "{QUERY}", "{PASSAGE}"
"""
ACTIVATIONS = {"Sigmoid": '1 / (1 + np.exp(-outputs["logits"][0]))', "Tanh": 'np.tanh(outputs["logits"][0])'}


class TextClassification(Classification[Text], SentenceText):
    name = "text-classification"
    aliases: ClassVar[tuple[str, ...]] = ("text-ranking", "zero-shot-classification")
    architectures: ClassVar[tuple[str, ...]] = ("ForSequenceClassification",)
    auto_model = "AutoModelForSequenceClassification"
    columns = Columns(inputs=("text", "text_pair"), truths=("label", "score"))
    takes_pairs = is_cross_encoder = True

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        if count := self.sentence.score_count:
            if "logits" not in read_json(self.folder / ONNX_INTERFACE).get("outputs", ["logits"]):
                raise BadInput(
                    f"{files.source} holds the encoder of a CrossEncoder, and not its head. "
                    "Give the checkpoint as the source, or pass --task feature-extraction."
                )
            self.head = ()
            self.labels = self.labels if len(self.labels) == count else [f"LABEL_{it}" for it in range(count)]
        elif self.sentence.followers:
            raise unsupported("modules that give no scores")
        self._scores_pairs = len(self.labels) == 1 or bool(self.sentence.modules)
        if self._scores_pairs:
            self.js_model = TextClassification.auto_model

    @cached_property
    def usage_input(self) -> str:  # type: ignore[override]
        if self._scores_pairs:
            lines = self.python_example(Text(QUERY, PASSAGE))
            return OF_A_PAIR + lines.replace(f'"{QUERY}"', "query").replace(f'"{PASSAGE}"', "text")
        return self.python_example(Text(EXAMPLE))

    @cached_property
    def js_arguments(self) -> str:  # type: ignore[override]
        return self.js_example(Text(QUERY, PASSAGE)) if self._scores_pairs else f'"{EXAMPLE}"'

    @property
    def usage_output(self) -> str:
        """The graph gives logits, and a CrossEncoder's predict() puts them through its activation."""
        if not self.sentence.modules:
            return super().usage_output
        usual = "Sigmoid" if len(self.labels) == 1 else "Identity"
        activation = (self.sentence.settings.get("activation_fn") or usual).rpartition(".")[2]
        scores = ACTIVATIONS.get(activation, 'outputs["logits"][0]')
        if activation in (*ACTIVATIONS, "Identity"):
            return f"scores = {scores}\nprint(scores)"
        return f"print({scores})  # Put these through the activation_fn of config_sentence_transformers.json."

    def inspect(self, model: Any) -> None:
        """A decoder classifies at the last token that is not padding, and its config may not say which is.

        If the tokenizer ends each text with that very token, naming it would change the answer.
        """
        super().inspect(model)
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
            paired = len(self.labels) == 1 or bool(self.sentence.chat) or index % 4 == 3
            yield Row({"text": text, "text_pair": texts[index // 2 * 2] if paired else None}, builtin.WHERE)

    def read(self, row: Row) -> Sample[Text]:
        return Sample(Text(row.text("text"), row.optional_text("text_pair")), row.where, self.truth(row))

    def encode_row(self, sample: Sample[Text]) -> tuple[Encoded, Any]:
        """A reranker's pairs with the same first text are the candidates of one query."""
        batch, label = super().encode_row(sample)
        if label is not None and sample.input.second and isinstance(self.measure, Scores):
            return batch, [label, xxhash.xxh32_intdigest(sample.input.first.encode())]
        return batch, label
