"""One class, several labels or one score, for a text or a pair of texts."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import xxhash

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, read_json
from onnxship.data.row import Row
from onnxship.gate.measures.scores import Scores
from onnxship.pipelines.base.classification import Classification, class_names, numbered_classes
from onnxship.pipelines.base.reader import Encoded, Example, Sample
from onnxship.pipelines.readers.sentence_folder import unsupported
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.pipelines.readers.text import EXAMPLE_TEXT, Text

QUERY, PASSAGE = "When does the train leave?", "The train to Lisbon leaves at noon."
OF_A_PAIR = f"""\
# A reranker scores a query with a text. For a model that scores one text, leave the query out.
query, text = "{QUERY}", "{PASSAGE}"
"""
ACTIVATIONS = {"Sigmoid": '1 / (1 + np.exp(-outputs["logits"][0]))', "Tanh": 'np.tanh(outputs["logits"][0])'}


class TextOrPairReader(SentenceReader):
    columns: tuple[str, ...] = ("text", "text_pair")
    takes_pairs = needs_more_rows = is_cross_encoder = True

    @property
    def gives_one_score(self) -> bool:
        return (self.sentence.score_count or len(class_names(self.config))) == 1

    @property
    def example(self) -> Example:
        if not (self.gives_one_score or self.sentence.modules):
            return self.example_of(Text(EXAMPLE_TEXT)) | Example(js_arguments=f'"{EXAMPLE_TEXT}"')
        pair = self.example_of(Text(QUERY, PASSAGE))
        lines = pair.make_inputs.replace(f'"{QUERY}"', "query").replace(f'"{PASSAGE}"', "text")
        return pair | Example(make_inputs=OF_A_PAIR + lines, js_model=TextClassification.auto_model)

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

    @cached_property
    def show_answer(self) -> str:
        """The graph gives logits, and a CrossEncoder's predict() puts them through its activation."""
        if not self.sentence.modules:
            return super().show_answer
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
