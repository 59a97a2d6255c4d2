"""A language model that continues a text."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnxship.generation.script import TIMED_TOKENS
from onnxship.task_types.base import Encoded, Lengths, Sample
from onnxship.task_types.generative import Generative
from onnxship.task_types.text import Text, TextTask
from onnxship.task_types.text_to_text import TextToText

LONGEST_PROMPT_BY_DEFAULT = 1024
WIDEST_WINDOW_TRIED = 8192
LONGEST_ROW = 256


class TextGeneration(Generative[Text], TextTask):
    name = "text-generation"
    architectures = ("ForCausalLM", "LMHeadModel")
    auto_model = "AutoModelForCausalLM"
    usage_input = 'source, tokens = {}, processor("The train from Lisbon was").input_ids'

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return super().fits(architecture) and not TextToText.fits(architecture)

    @property
    def max_length(self) -> int:
        """Prompt and answer together. By default, long enough to pass an attention window."""
        window = self.attention_window if self.attention_window <= WIDEST_WINDOW_TRIED else 0
        usual = max(LONGEST_PROMPT_BY_DEFAULT, window + 2 * TIMED_TOKENS)
        return self.settings.max_length or min(int(self.trained_length), usual)

    @property
    def lengths(self) -> Lengths:
        return super().lengths._replace(longest=max(self.max_length - TIMED_TOKENS, super().lengths.shortest))

    @property
    def untested(self) -> list[str]:
        unreached = self.attention_window >= self.max_length
        return [
            *super().untested,
            *[f"its attention window of {self.attention_window} tokens"] * unreached,
            "sampling",
        ]

    def encode_row(self, sample: Sample[Text]) -> tuple[Encoded, Any]:
        """A row is scored as it stands, by its perplexity."""
        batch = self.encode([sample])
        tensors = {name: array[:, :LONGEST_ROW] for name, array in batch.tensors.items()}
        return replace(
            batch,
            tensors=tensors,
            cut=batch.cut or batch.lengths[0] > LONGEST_ROW,
            lengths=[min(batch.lengths[0], LONGEST_ROW)],
        ), None

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        self.processor.padding_side = "left"
        self.processor.pad_token = self.processor.pad_token or self.processor.eos_token
        batch = super().pad(rows, cut=cut)
        return replace(batch, tensors={name: batch.tensors[name] for name in ("input_ids", "attention_mask")})
