"""Vectors for texts: token by token and, for a sentence-transformers model, pooled (dense or sparse)."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, module_kinds, read_json
from onnxship.core.tensors import Array
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.hub_task import Encoded, Lengths, Sample, TaskSettings
from onnxship.pipelines.base.text import Text, TextTask
from onnxship.settings.records import UserFiles

TOKENS, SENTENCE = "token_embeddings", "sentence_embedding"
"""The tensors that sentence-transformers' modules read and write, and so the names of our outputs."""
POOLING_MASK = "pooling_mask"
"""The attention mask without the prompt, for a model that leaves its prompt out of the pooling."""


def output_of_modules(folder: Path) -> str | None:
    """The answer of the sentence-transformers modules that follow the encoder, if there are any."""
    following = module_kinds(read_json(folder / "modules.json", list))[1:]
    if any(kind.endswith("Pooling") for kind in following):
        return SENTENCE
    return TOKENS if {"Dense", "LayerNorm", "Normalize"} & set(following) else None


class TextEmbeddings(TextTask):
    name = "feature-extraction"
    aliases = ("sentence-similarity",)
    architectures = ("Model",)
    auto_model = "AutoModel"
    js_model = "AutoModel"
    head = ()
    columns = Columns(inputs=("text", "text_pair"), truths=("score",))

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        listed = read_json(self.folder / "modules.json", list)
        self.sparse = "SpladePooling" in module_kinds(listed)
        if self.sparse:
            self.auto_model = "AutoModelForMaskedLM"
        config = read_json(self.folder / "config_sentence_transformers.json")
        self.prompt: str = (config.get("prompts") or {}).get(config.get("default_prompt_name")) or ""
        """What sentence-transformers puts before every text, unless it is asked for another prompt."""
        if self.prompt:
            self.usage_input = self.usage_input.replace("processor(", f"processor({self.prompt!r} + ")
            self.js_arguments = f"{json.dumps(self.prompt)} + {self.js_arguments}"
        self.js_arguments += ", { truncation: true }"
        modules = [self.folder / it.get("path", "") for it in listed]
        without = any(read_json(it / "config.json").get("include_prompt") is False for it in modules)
        self._pools_without_prompt = without and any((config.get("prompts") or {}).values())
        if self._pools_without_prompt and files.preprocess:
            raise BadInput(
                "This model leaves its prompt out of the pooling, which --preprocess cannot. Leave it out."
            )

    def inspect(self, model: Any) -> None:
        super().inspect(model)
        if self._pools_without_prompt:
            self.usage_input += f"""
prompt_length = {self._prompt_length}  # The tokens before the text, special ones too. 0 without a prompt.
mask = inputs["attention_mask"]
inputs["{POOLING_MASK}"] = mask * (mask.cumsum(axis=1) > prompt_length)"""

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return super().fits(architecture) and not architecture.endswith(
            ("HeadModel", "HeadsModel", "MTModel", "EncoderDecoderModel")
        )

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """An ONNX file as the source may leave the modules to its caller."""
        own, last = "logits" if self.sparse else "last_hidden_state", output_of_modules(self.folder)
        given = read_json(self.folder / ONNX_INTERFACE).get("outputs", [last])
        return (own, last) if last and last in given else (own,)

    @property
    def pooled(self) -> bool:
        return SENTENCE in self.outputs

    @property
    def measure(self) -> Embeddings:
        return Embeddings(output=self.outputs[-1], pooled=self.pooled)

    @property
    def usage_output(self) -> str:
        return f'print(outputs["{self.outputs[-1]}"].shape)'

    @property
    def trained_length(self) -> int:
        return min(
            self._sentence_config.get("max_seq_length") or super().trained_length, super().trained_length
        )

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
        first = self.prompt + text.first
        first = first.lower() if self._sentence_config.get("do_lower_case") else first
        return super().tokenize(Text(first, None, text.length), **options)

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        if self._pools_without_prompt:
            mask = batch.tensors["attention_mask"]
            batch.tensors[POOLING_MASK] = mask * (mask.cumsum(axis=1) > self._prompt_length)
        return batch

    @property
    def lengths(self) -> Lengths:
        return self.lengths_from(super().lengths.shortest + self._prompt_length * self._pools_without_prompt)

    @cached_property
    def _prompt_length(self) -> int:
        """As sentence-transformers counts it: without the special token that ends a text."""
        tokens = self.processor(self.prompt).input_ids if self.prompt else []
        return len(tokens) - bool(tokens and tokens[-1] in self.processor.all_special_ids)

    @cached_property
    def _sentence_config(self) -> dict[str, Any]:
        return read_json(self.folder / "sentence_bert_config.json")
