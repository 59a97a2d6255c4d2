"""One class, several labels or one score, for a text or a pair of texts."""

from collections.abc import Iterator
from typing import Any, ClassVar

import xxhash

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, read_json
from onnxship.data.row import Row
from onnxship.gate.measures.scores import Scores
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.sentence_folder import unsupported
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.pipelines.readers.text import PASSAGE, QUERY, Text
from onnxship.predict.base import Predictor
from onnxship.predict.labels import ACTIVATIONS, class_names, numbered_classes
from onnxship.predict.text_classification import TextClassifier


class TextOrPairReader(SentenceReader):
    columns: tuple[str, ...] = ("text", "text_pair")
    takes_pairs = needs_more_rows = is_cross_encoder = True

    @property
    def gives_one_score(self) -> bool:
        return (self.sentence.score_count or len(class_names(self.config))) == 1

    @property
    def example_input(self) -> Any:
        is_reranker = self.gives_one_score or self.sentence.modules
        return self.as_given(Sample(Text(QUERY, PASSAGE), "")) if is_reranker else None

    def rows_of(self, sentences: list[str]) -> Iterator[dict[str, Any]]:
        only_pairs = self.gives_one_score or self.sentence.chat
        for index, text in enumerate(sentences):
            second = sentences[index // 2 * 2] if only_pairs or index % 4 == 3 else None
            yield {"text": text, "text_pair": second}

    def read(self, row: Row) -> Text:
        return Text(row.text("text"), row.optional_text("text_pair"))


class TextClassification(Classification):
    name = "text-classification"
    aliases: ClassVar[tuple[str, ...]] = ("text-ranking", "zero-shot-classification")
    reads = TextOrPairReader
    architectures: ClassVar[tuple[str, ...]] = ("ForSequenceClassification",)
    auto_model = "AutoModelForSequenceClassification"
    predictor: ClassVar[type[Predictor] | None] = TextClassifier

    def __init__(self, reader: TextOrPairReader) -> None:
        super().__init__(reader)
        self.sentence = reader.sentence
        self.auto_model = self.sentence.auto_model or self.auto_model
        if count := self.sentence.score_count:
            if "logits" not in read_json(self.folder / ONNX_INTERFACE).get("outputs", ["logits"]):
                raise BadInput(
                    f"{self.files.source} holds the encoder of a CrossEncoder, and not its head. "
                    "Give the checkpoint as the source, or pass --task feature-extraction."
                )
            self.weight_names = ()
            self.labels = self.labels if len(self.labels) == count else numbered_classes(count)
        elif self.sentence.followers:
            raise unsupported("modules that give no scores")
        if self.sentence.modules and self.activation not in ACTIVATIONS:
            self.untested = ["its activation_fn: predict.py gives the scores before that"]

    @property
    def activation(self) -> str:
        """The graph gives logits, and a CrossEncoder's predict() puts them through this."""
        usual = "Sigmoid" if len(self.labels) == 1 else "Identity"
        return (self.sentence.settings.get("activation_fn") or usual).rpartition(".")[2].lower()

    @property
    def predict_settings(self) -> dict[str, Any]:
        if not self.sentence.modules:
            return {}
        return {"activation": self.activation if self.activation in ACTIVATIONS else "identity"}

    def inspect(self, model: Any) -> None:
        """A decoder classifies at the last token that is not padding, and its config may not say which is.

        If the tokenizer ends each text with that very token, naming it would change the answer.
        """
        config = model.config.get_text_config()
        if getattr(config, "pad_token_id", 0) is None and not self.files.preprocess:
            tokenizer = self.reader.processor
            ends_in_padding = tokenizer("a").input_ids[-1:] == [tokenizer.pad_token_id]
            config.pad_token_id = None if ends_in_padding else tokenizer.pad_token_id

    def truth(self, sample: Sample[Text], batch: Encoded) -> Any:
        """A reranker's pairs with the same first text are the candidates of one query."""
        if sample.label is not None and sample.input.second and isinstance(self.measure, Scores):
            return [sample.label, xxhash.xxh32_intdigest(sample.input.first.encode())]
        return sample.label
