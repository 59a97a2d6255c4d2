"""An encoder-decoder that turns one text into another, as in translation and summaries."""

from dataclasses import replace
from pathlib import Path

from onnxship.core.tensors import MASK
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.reader import Config, Encoded
from onnxship.pipelines.readers.text import TextReader, complete_tokenizer_files
from onnxship.predict.text_generation import TextGenerator


class PromptReader(TextReader):
    """Texts for a model that generates."""

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        return replace(batch, tensors={name: batch.tensors[name] for name in ("input_ids", MASK)})

    def save_files(self, folder: Path) -> None:
        """A prompt's end holds the question, so it is never cut unless that is asked for."""
        always_cuts = bool(self.settings.max_length)
        complete_tokenizer_files(self.processor, folder, self.max_length, always_cuts=always_cuts)


class TextToText(Generative):
    """A file is scored on PyTorch's own greedy output, so a row needs no target."""

    name = "text2text-generation"
    aliases = ("translation", "summarization")
    reads = PromptReader
    architectures = ("ForConditionalGeneration", "MTModel", "T5WithLMHeadModel", "EncoderDecoderModel")
    auto_model = "AutoModelForSeq2SeqLM"
    predictor = TextGenerator
    untested = ("sampling and beam search",)

    @classmethod
    def suits(cls, config: Config) -> bool:
        """MusicGen's class has such a name too, and generates sound."""
        return "audio_encoder" not in config
