"""An encoder-decoder that writes down what is said, as Whisper does."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Array
from onnxship.data import media
from onnxship.data.row import Row
from onnxship.pipelines.base.audio import AudioTask, Clip
from onnxship.pipelines.base.hub_task import Encoded, Sample
from onnxship.pipelines.base.transcribing import Transcribing
from onnxship.pipelines.generation.decoding import Feed
from onnxship.pipelines.speech_recognition import SpeechRecognition


class SpeechToText(Transcribing[Clip], AudioTask):
    name = SpeechRecognition.name
    architectures = ("ForConditionalGeneration",)
    auto_model = "AutoModelForSpeechSeq2Seq"
    columns = SpeechRecognition.columns
    usage_input = AudioTask.usage_input.replace("inputs =", "source =")

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return not SpeechRecognition.suits(config)

    @property
    def decoder_positions(self) -> int | None:
        return self.config.get("max_target_positions")

    @property
    def untested(self) -> list[str]:
        unmasked = ["padding: the encoder takes no mask, so batch clips of one length"] * (
            not self.takes_mask
        )
        return [*super().untested, *unmasked, "language detection, timestamps and beam search"]

    def read(self, row: Row) -> Sample[Clip]:
        return Sample(media.audio_in(row), row.where, row.optional_text("text"))

    def encode_row(self, sample: Sample[Clip]) -> tuple[Encoded, Any]:
        batch = self.encode([sample])
        return batch, None if batch.cut else sample.label

    def prompt(self, model: Any, new_stream: Callable[[], Feed], rows: int) -> Array:
        """Whisper is also told a language, a task, and to give no timestamps, as `generate()` tells it."""
        prompt, settings = super().prompt(model, new_stream, rows), model.generation_config
        if getattr(settings, "is_multilingual", False) and getattr(settings, "lang_to_id", None):
            language, task = self._language_and_task(settings)
            if language is None:
                languages = np.array(list(settings.lang_to_id.values()))
                language = languages[
                    new_stream()(prompt, np.ones_like(prompt), 1)[:, 0, languages].argmax(-1)
                ]
            prompt = np.column_stack([prompt, np.full(rows, language), np.full(rows, task)])
        if (plain := getattr(settings, "no_timestamps_token_id", None)) is not None:
            prompt = np.column_stack([prompt, np.full(rows, plain)])
        return prompt

    def seconds_of(self, batch: Encoded) -> float:
        return sum(batch.lengths) / self.processor.sampling_rate

    def _language_and_task(self, settings: Any) -> tuple[Any, int]:
        """The tokens that a fine-tune fixes, by name or in the older way. No language means the one heard."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        language, task = (getattr(settings, name, None) for name in ("language", "task"))
        if language is None and task is None:
            forced = dict(
                getattr(settings, "forced_decoder_ids", None) or self.config.get("forced_decoder_ids") or ()
            )
            return forced.get(1), forced.get(2, settings.task_to_id["transcribe"])
        try:
            name = language and language.lower().strip("<|>")
            token = name and settings.lang_to_id[f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"]
            return token, settings.task_to_id[task or "transcribe"]
        except KeyError as unknown:
            raise BadInput(
                f"{self.files.source} has no token for {unknown}. "
                "Correct `language` and `task` in its generation_config.json."
            ) from None
