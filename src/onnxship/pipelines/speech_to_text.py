"""An encoder-decoder that writes down what is said, as Whisper does."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.model_files import TOKENIZER_FILES, matching
from onnxship.core.tensors import Array
from onnxship.data import media
from onnxship.data.row import Row
from onnxship.gate.measures.spoken_words import SpokenWords
from onnxship.pipelines.base.audio import AudioTask, Clip
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import Encoded, Sample
from onnxship.pipelines.generation.decoding import Feed
from onnxship.pipelines.speech_recognition import SpeechRecognition

MOST_NEW_TOKENS = 200


class SpeechToText(Generative[Clip], AudioTask):
    name = SpeechRecognition.name
    architectures = ("ForConditionalGeneration",)
    auto_model = "AutoModelForSpeechSeq2Seq"
    columns = SpeechRecognition.columns
    transcribes = True
    measure = SpokenWords()
    usage_input = AudioTask.usage_input.replace("inputs =", "source =")

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return not SpeechRecognition.suits(config)

    @property
    def most_new_tokens(self) -> int:
        return min(MOST_NEW_TOKENS, self.config.get("max_target_positions", 448) // 2)

    @property
    def untested(self) -> list[str]:
        return [*super().untested, "language detection, timestamps and beam search"]

    def check_files(self, names: Collection[str]) -> None:
        super().check_files(names)
        if not matching(names, TOKENIZER_FILES):
            raise BadInput(
                f"{self.files.source} has no tokenizer, so its tokens cannot be turned into text. "
                "Name it with --processor, or save it there with processor.save_pretrained()."
            )

    def save_processor(self, folder: Path) -> None:
        """The gate reads the words with tokenizer.json, as transformers.js does."""
        super().save_processor(folder)
        if not (folder / "tokenizer.json").exists():
            from transformers import AutoTokenizer

            AutoTokenizer.from_pretrained(self.folder).backend_tokenizer.save(str(folder / "tokenizer.json"))

    def read(self, row: Row) -> Sample[Clip]:
        return Sample(media.audio_in(row), row.where, row.optional_text("text"))

    def encode_row(self, sample: Sample[Clip]) -> tuple[Encoded, Any]:
        batch = self.encode([sample])
        return batch, None if batch.cut else sample.label

    def inspect(self, model: Any) -> None:
        if model.generation_config.eos_token_id is None:
            raise BadInput(
                f"{self.files.source} has no eos_token_id, so its transcripts would never end. "
                "Set it in generation_config.json."
            )
        super().inspect(model)

    def prompt(self, model: Any, new_stream: Callable[[], Feed], rows: int) -> Array:
        """Whisper is also told a language, a task, and to give no timestamps, as `generate()` tells it."""
        prompt, settings = super().prompt(model, new_stream, rows), model.generation_config
        if getattr(settings, "is_multilingual", False) and getattr(settings, "lang_to_id", None):
            language, task = self._language_and_task(settings)
            if language is None:
                languages = np.array(list(settings.lang_to_id.values()))
                language = languages[new_stream()(prompt, np.ones_like(prompt))[:, -1, languages].argmax(-1)]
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
