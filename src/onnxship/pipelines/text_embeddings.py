"""Vectors for texts: token by token and, for a sentence-transformers model, pooled (dense or sparse)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, read_json
from onnxship.core.tensors import Array
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Config, Encoded, Sample, modality_of
from onnxship.pipelines.readers.sentence_folder import SENTENCE, TOKENS
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.pipelines.readers.text import Text
from onnxship.predict.embeddings import TextEmbedder
from onnxship.predict.prompts import POOLING_MASK, without_prompt

OF_COLBERT = "ColBERT's prefixes and skiplist_words, which predict.py does not apply"


class EmbeddedTextReader(SentenceReader):
    """The two texts of a pair are embedded each on its own."""

    columns = ("text", "text_pair")

    @cached_property
    def modules_output(self) -> str | None:
        """What the modules after the encoder give. An ONNX source may leave them to its caller."""
        kinds = self.sentence.followers
        last = SENTENCE if any(kind.endswith("Pooling") for kind in kinds) else TOKENS
        given = read_json(self.folder / ONNX_INTERFACE).get("outputs", [last])
        return last if kinds and last in given else None

    @cached_property
    def pools_without_prompt(self) -> bool:
        configs = (read_json(folder / "config.json") for _, folder in self.sentence.modules)
        return self.sentence.has_plain_prompts and any(it.get("include_prompt") is False for it in configs)

    @property
    def is_sparse(self) -> bool:
        return self.sentence.auto_model not in (None, "AutoModel")

    def read(self, row: Row) -> Text:
        second = row.optional_text("text_pair") if self.modules_output == SENTENCE else None
        return Text(row.text("text"), second)

    def encode_rows(self, samples: Sequence[Sample[Text]]) -> Encoded:
        return self.encode([Sample(Text(text), it.where) for it in samples for text in it.input.raw.values()])

    def tokenize(self, text: Text, **options: Any) -> Any:
        return super().tokenize(Text(text.first, None, text.length), **options)

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        if self.pools_without_prompt:
            batch.tensors[POOLING_MASK] = without_prompt(batch.tensors["attention_mask"], self.prompt_length)
        return batch

    def scored_positions(self, batch: Encoded, output: Array) -> Array | None:
        """Every token's scores over a vocabulary would fill the disk, and the pooled vector sums them up."""
        real = self.real_positions(batch, output)
        if real is not None and self.is_sparse and self.modules_output == SENTENCE:
            return real & (real.cumsum(axis=1) == 1)
        return real

    @property
    def fewest_tokens(self) -> int:
        return super().fewest_tokens + (self.prompt_length if self.pools_without_prompt else 0)

    @cached_property
    def prompt_length(self) -> int:
        return self.prompting.prompt_length(
            self.processor, self.sentence.prompt, self.processor.all_special_ids
        )


class TextEmbeddings(Head):
    name = "feature-extraction"
    aliases = ("sentence-similarity",)
    reads = EmbeddedTextReader
    architectures = ("Model",)
    other_architectures = ("HeadModel", "HeadsModel", "MTModel", "EncoderDecoderModel")
    auto_model = "AutoModel"
    weight_names = ()
    truths = ("score",)
    predictor = TextEmbedder

    def __init__(self, reader: EmbeddedTextReader) -> None:
        super().__init__(reader)
        self.auto_model = reader.sentence.auto_model or self.auto_model
        own, last = "logits" if reader.is_sparse else "last_hidden_state", reader.modules_output
        self.outputs = (own, last) if last else (own,)
        self.measure = Embeddings(output=self.outputs[-1], pooled=last == SENTENCE)
        self.untested = [OF_COLBERT] if "query_prefix" in reader.sentence.settings else []
        if reader.pools_without_prompt and self.files.preprocess:
            raise BadInput(
                "This model leaves its prompt out of the pooling, which --preprocess cannot. Leave it out."
            )

    @classmethod
    def suits(cls, config: Config) -> bool:
        return modality_of(config) != "audio"

    @property
    def predict_settings(self) -> dict[str, Any]:
        return {"output": self.outputs[-1]}

    def label_of(self, row: Row, given: Text) -> float | None:
        return row.optional_number("score") if given.second else None
