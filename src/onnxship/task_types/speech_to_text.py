"""An encoder-decoder that writes down what is said, as Whisper does."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.checkpoint.files import TOKENIZER_FILES, matching
from onnxship.data import media
from onnxship.data.rows import Row
from onnxship.errors import BadInput
from onnxship.gate.cases import Array
from onnxship.gate.measures import SpokenWords
from onnxship.generation.decoding import Feed
from onnxship.task_types.audio import AudioTask, Clip
from onnxship.task_types.base import Encoded, Sample
from onnxship.task_types.generative import Generative
from onnxship.task_types.speech_recognition import SpeechRecognition

MOST_NEW_TOKENS = 200


class SpeechToText(Generative[Clip], AudioTask):
    name = SpeechRecognition.name
    architectures = ("ForConditionalGeneration",)
    auto_model = "AutoModelForSpeechSeq2Seq"
    columns = SpeechRecognition.columns
    transcribes = True
    measure = SpokenWords()
    usage_input = f"""\
{AudioTask.usage_input.replace("inputs =", "source =")}
tokens = [config.decoder_start_token_id]"""

    @property
    def most_new_tokens(self) -> int:
        return min(MOST_NEW_TOKENS, self.config.get("max_target_positions", 448) // 2)

    @property
    def untested(self) -> list[str]:
        return [*super().untested, "timestamps, translation and beam search"]

    def check_files(self, names: Collection[str]) -> None:
        super().check_files(names)
        if not matching(names, TOKENIZER_FILES):
            raise BadInput(
                f"{self.settings.source} has no tokenizer, so its tokens cannot be turned into text. "
                "Name it with --processor, or save it there with processor.save_pretrained()."
            )

    def save_processor(self, folder: Path) -> None:
        """The gate reads the words with tokenizer.json, as transformers.js does."""
        if not (folder / "tokenizer.json").exists():
            from transformers import AutoTokenizer

            AutoTokenizer.from_pretrained(self.folder).backend_tokenizer.save(str(folder / "tokenizer.json"))

    def read(self, row: Row) -> Sample[Clip]:
        return Sample(media.audio_in(row), row.where, row.optional_text("text"))

    def encode_row(self, sample: Sample[Clip]) -> tuple[Encoded, Any]:
        batch = self.encode([sample])
        return batch, None if batch.cut else sample.label

    def prompt(self, model: Any, new_stream: Callable[[], Feed], rows: int) -> Array:
        """Whisper is also told the language that it hears, the task, and to give no timestamps."""
        prompt, settings = super().prompt(model, new_stream, rows), model.generation_config
        if getattr(settings, "is_multilingual", False) and getattr(settings, "lang_to_id", None):
            languages = np.array(list(settings.lang_to_id.values()))
            heard = languages[new_stream()(prompt, np.ones_like(prompt))[:, -1, languages].argmax(axis=-1)]
            prompt = np.column_stack([prompt, heard, np.full(rows, settings.task_to_id["transcribe"])])
        if (plain := getattr(settings, "no_timestamps_token_id", None)) is not None:
            prompt = np.column_stack([prompt, np.full(rows, plain)])
        return prompt

    def seconds_of(self, batch: Encoded) -> float:
        return sum(batch.lengths) / self.processor.sampling_rate
