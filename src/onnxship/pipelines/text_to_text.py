"""An encoder-decoder that turns one text into another, as in translation and summaries."""

from collections.abc import Mapping
from typing import Any

from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.generative import SHOW_TOKENS, Generative
from onnxship.pipelines.readers.text import PromptReader

MAKE_SOURCE = 'source = processor("translate English to German: The train was late.", return_tensors="np")'


class TextToText(Generative):
    """A file is scored on PyTorch's own greedy output, so a row needs no target."""

    name = "text2text-generation"
    aliases = ("translation", "summarization")
    reads = PromptReader
    architectures = ("ForConditionalGeneration", "MTModel", "T5WithLMHeadModel", "EncoderDecoderModel")
    auto_model = "AutoModelForSeq2SeqLM"
    untested = ("sampling and beam search",)
    example = Example(make_inputs=MAKE_SOURCE, show_answer=SHOW_TOKENS)

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        """MusicGen's class has such a name too, and generates sound."""
        return "audio_encoder" not in config
