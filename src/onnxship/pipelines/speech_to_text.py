"""An encoder-decoder that writes down what is said, as Whisper does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Array
from onnxship.gate.measures.transcripts import SpokenWords
from onnxship.pipelines.base.generative import Transcribing
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.generation.decoding import Feed
from onnxship.pipelines.generation.rules import Speech
from onnxship.pipelines.generation.speech_modes import heard_language
from onnxship.pipelines.readers.sound import Clip, SpeechReader
from onnxship.pipelines.speech_recognition import SpeechRecognition


class WindowReader(SpeechReader):
    has_windows = False
    """Whether the model takes long audio in windows, which it moves on by its own timestamps."""

    def inspect(self, model: Any, task: str) -> None:
        timed = getattr(model.generation_config, "no_timestamps_token_id", None) is not None
        self.has_windows = timed and hasattr(self.processor, "chunk_length")

    @property
    def untested(self) -> list[str]:
        return [f"clips shorter than {self.shortest_seconds} s"] if self.has_windows else super().untested

    def long_recording(self, samples: Sequence[Sample[Clip]]) -> Array:
        """The features of these clips, joined to one and a half windows."""
        waveform = self.of_length(samples, self.processor.n_samples * 3 // 2).input
        whole = {"truncation": False, "padding": "longest", "return_tensors": "np"}
        return self.processor(waveform, sampling_rate=self.processor.sampling_rate, **whole).input_features


class SpeechToText(Transcribing):
    name = SpeechRecognition.name
    reads = WindowReader
    reader: WindowReader
    architectures = ("ForConditionalGeneration",)
    auto_model = "AutoModelForSpeechSeq2Seq"
    measure = SpokenWords()
    _takes_mask = True

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return not SpeechRecognition.suits(config)

    def learn(self, *, attention_window: int, takes_mask: bool) -> None:
        self._takes_mask = takes_mask

    @property
    def untested(self) -> list[str]:
        times = "times for single words" if self.reader.has_windows else "timestamps"
        modes = f"sampling, {times}, and beam search outside ONNX Runtime"
        padding = "padding: the encoder takes no mask, so batch clips of one length"
        return [modes] if self._takes_mask else [padding, modes]

    def prompt(self, model: Any, new_stream: Callable[[], Feed], rows: int) -> Array:
        """Whisper is also told a language, a task, and to give no timestamps, as `generate()` tells it."""
        prompt, settings = super().prompt(model, new_stream, rows), model.generation_config
        if _is_multilingual(settings):
            language, task = self._language_and_task(settings)
            if language is None:
                language = heard_language(new_stream(), prompt, list(settings.lang_to_id.values()))
            prompt = np.column_stack([prompt, np.full(rows, language), np.full(rows, task)])
        if (plain := getattr(settings, "no_timestamps_token_id", None)) is not None:
            prompt = np.column_stack([prompt, np.full(rows, plain)])
        return prompt

    def speech(self, model: Any) -> Speech:
        settings, speech = model.generation_config, Speech(most_tokens=self.most_new_tokens)
        if _is_multilingual(settings) and self._language_and_task(settings)[0] is None:
            speech.languages = list(settings.lang_to_id.values())
        if self.reader.has_windows:
            speech.first_timestamp = settings.no_timestamps_token_id + 1
            speech.max_initial_timestamp_index = getattr(settings, "max_initial_timestamp_index", None)
            speech.frame_seconds = self.reader.processor.hop_length / self.reader.processor.sampling_rate
        return speech

    def _language_and_task(self, settings: Any) -> tuple[Any, int]:
        """The tokens that a fine-tune fixes, by name or in the older way. No language means the one heard."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        language, task = (getattr(settings, name, None) for name in ("language", "task"))
        if language is None and task is None:
            pairs = getattr(settings, "forced_decoder_ids", None) or self.config.get("forced_decoder_ids")
            forced = dict(pairs or ())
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


def _is_multilingual(settings: Any) -> bool:
    return bool(getattr(settings, "is_multilingual", False) and getattr(settings, "lang_to_id", None))
