"""Vectors for texts: token by token and, for a sentence-transformers model, pooled (dense or sparse)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, read_json
from onnxship.core.tensors import Array
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.hub_task import Encoded, Lengths, Sample, TaskSettings
from onnxship.pipelines.base.sentence_folder import SENTENCE, TOKENS
from onnxship.pipelines.base.sentence_text import EXAMPLE, SentenceText
from onnxship.pipelines.base.text import Text
from onnxship.settings.records import UserFiles

POOLING_MASK = "pooling_mask"
"""The attention mask without the prompt, for a model that leaves its prompt out of the pooling."""
OF_COLBERT = (
    "  # Apply ColBERT's prefixes and skiplist_words, which are in config_sentence_transformers.json."
)


class TextEmbeddings(SentenceText):
    name = "feature-extraction"
    aliases = ("sentence-similarity",)
    architectures = ("Model",)
    auto_model = "AutoModel"
    js_model = "AutoModel"
    head = ()
    columns = Columns(inputs=("text", "text_pair"), truths=("score",))

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        sentence = self.sentence
        self.sparse = self.auto_model != "AutoModel"
        without = any(
            read_json(it / "config.json").get("include_prompt") is False for _, it in sentence.modules
        )
        # sentence-transformers does not look for the prompt in a chat.
        self._pools_without_prompt = without and any(sentence.prompts.values()) and not sentence.chat
        if self._pools_without_prompt and files.preprocess:
            raise BadInput(
                "This model leaves its prompt out of the pooling, which --preprocess cannot. Leave it out."
            )

    @cached_property
    def usage_input(self) -> str:  # type: ignore[override]
        lines = self.python_example(Text(EXAMPLE))
        if self._pools_without_prompt:
            lines += f"""
prompt_length = {self._prompt_length}  # The tokens before the text, special ones too. 0 without a prompt.
mask = inputs["attention_mask"]
inputs["{POOLING_MASK}"] = mask * (mask.cumsum(axis=1) > prompt_length)"""
        return lines

    @cached_property
    def js_arguments(self) -> str:  # type: ignore[override]
        return self.js_example(Text(EXAMPLE))

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return super().fits(architecture) and not architecture.endswith(
            ("HeadModel", "HeadsModel", "MTModel", "EncoderDecoderModel")
        )

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """An ONNX file as the source may leave the modules to its caller."""
        own, kinds = "logits" if self.sparse else "last_hidden_state", self.sentence.followers
        last = SENTENCE if any(kind.endswith("Pooling") for kind in kinds) else TOKENS
        given = read_json(self.folder / ONNX_INTERFACE).get("outputs", [last])
        return (own, last) if kinds and last in given else (own,)

    @property
    def pooled(self) -> bool:
        return SENTENCE in self.outputs

    @property
    def measure(self) -> Embeddings:
        return Embeddings(output=self.outputs[-1], pooled=self.pooled)

    @property
    def usage_output(self) -> str:
        line = f'print(outputs["{self.outputs[-1]}"].shape)'
        return line + OF_COLBERT if "query_prefix" in self.sentence.settings else line

    def read(self, row: Row) -> Sample[Text]:
        second = row.optional_text("text_pair") if self.pooled else None
        score = row.optional_number("score") if second else None
        return Sample(Text(row.text("text"), second), row.where, score)

    def encode_rows(self, samples: Sequence[Sample[Text]]) -> Encoded:
        """The two texts of a pair are embedded each on its own."""
        return self.encode(
            [Sample(Text(text), sample.where) for sample in samples for text in sample.input.raw.values()]
        )

    def scored_positions(self, batch: Encoded, output: Array) -> Array | None:
        """Every token's scores over a vocabulary would fill the disk, and the pooled vector sums them up."""
        real = self.real_positions(batch, output)
        return real & (real.cumsum(axis=1) == 1) if self.sparse and self.pooled and real is not None else real

    def tokenize(self, text: Text, **options: Any) -> Any:
        return super().tokenize(Text(text.first, None, text.length), **options)

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        if self._pools_without_prompt:
            mask = batch.tensors["attention_mask"]
            batch.tensors[POOLING_MASK] = mask * (mask.cumsum(axis=1) > self._prompt_length)
        return batch

    @property
    def lengths(self) -> Lengths:
        return self.lengths_from(
            super().lengths.shortest + (self._prompt_length if self._pools_without_prompt else 0)
        )

    @cached_property
    def _prompt_length(self) -> int:
        """As sentence-transformers counts it: without the special token that ends a text."""
        tokens = self.tokenize(Text("")).input_ids if self.sentence.prompt else []
        return len(tokens) - bool(tokens and tokens[-1] in self.processor.all_special_ids)
