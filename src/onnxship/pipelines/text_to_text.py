"""An encoder-decoder that turns one text into another, as in translation and summaries."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import Encoded
from onnxship.pipelines.base.text import Text, TextTask


class TextToText(Generative[Text], TextTask):
    """A file is scored on PyTorch's own greedy output, so a row needs no target."""

    name = "text2text-generation"
    aliases = ("translation", "summarization")
    architectures = ("ForConditionalGeneration", "MTModel", "T5WithLMHeadModel", "EncoderDecoderModel")
    auto_model = "AutoModelForSeq2SeqLM"
    takes_prompts = True
    usage_input = (
        'source = processor("translate English to German: The train was late.", return_tensors="np")'
    )

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        """MusicGen's class has such a name too, and generates sound."""
        return "audio_encoder" not in config

    @property
    def untested(self) -> list[str]:
        return [*super().untested, "sampling and beam search"]

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        return replace(batch, tensors={name: batch.tensors[name] for name in ("input_ids", "attention_mask")})
