"""What is said in a clip: by CTC, as wav2vec2 tells it, or by an encoder-decoder such as Whisper."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models

from onnxship.core.errors import BadInput
from onnxship.core.model_files import LANGUAGE_MODEL, read_json
from onnxship.core.tensors import Array
from onnxship.data.labels import count_unknown
from onnxship.data.row import Row
from onnxship.gate.measures.transcripts import SpokenWords, Transcripts
from onnxship.pipelines.base.generative import Transcribing
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Config, Encoded, Reader, Sample
from onnxship.pipelines.readers.sound import LONGEST_SECONDS, Clip, SoundReader
from onnxship.predict.alphabet import SILENT_TOKEN, Alphabet
from onnxship.predict.ctc import CtcTranscriber
from onnxship.predict.decoding import Feed, Speech
from onnxship.predict.timestamps import heard_language
from onnxship.predict.transcription import Transcriber

SECONDS_FOR_A_RATE = 120
"""About 300 words of speech, which can tell a word error of 3% from a few slips."""


class SpeechReader(SoundReader):
    long_inputs = SECONDS_FOR_A_RATE // LONGEST_SECONDS  # They must hold enough words to be judged by.
    has_windows = False
    """Whether the model takes long audio in windows, which it moves on by its own timestamps."""

    def inspect(self, model: Any, task: str) -> None:
        timed = getattr(getattr(model, "generation_config", None), "no_timestamps_token_id", None) is not None
        self.has_windows = timed and hasattr(self.processor, "chunk_length")

    @property
    def untested(self) -> list[str]:
        return [f"clips shorter than {self.shortest_seconds} s"] if self.has_windows else super().untested

    def long_recording(self, samples: Sequence[Sample[Clip]]) -> Array:
        """The features of these clips, joined to one and a half windows."""
        waveform = self.of_length(samples, self.processor.n_samples * 3 // 2).input
        whole = {"truncation": False, "padding": "longest", "return_tensors": "np"}
        return self.processor(waveform, sampling_rate=self.processor.sampling_rate, **whole).input_features


class SpeechRecognition(Head):
    """CTC."""

    name = "automatic-speech-recognition"
    reads = SpeechReader
    architectures = ("ForCTC",)
    auto_model = "AutoModelForCTC"
    weight_names = ("lm_head", "ctc_head")
    truths = ("text",)
    predictor = CtcTranscriber

    def __init__(self, reader: Reader[Any]) -> None:
        super().__init__(reader)
        self._alphabet = Alphabet(lambda name: read_json(self.folder / name))
        self._vocabulary = self._alphabet.vocabulary
        needed = ("alphabet.json", f"{LANGUAGE_MODEL}/attrs.json")
        self._has_language_model = all((self.folder / name).exists() for name in needed)
        if self._has_language_model:
            self.untested = ["decoding with its n-gram model: the figures are of greedy transcripts"]

    @classmethod
    def suits(cls, config: Config) -> bool:
        return not config.get("is_encoder_decoder")

    def check_files(self, names: Collection[str]) -> None:
        if not self._vocabulary:
            raise BadInput(
                f"{self.files.source} has no vocab.json, so its scores cannot be turned into text. "
                "Name its tokenizer with --processor, or save it there with save_pretrained()."
            )

    @cached_property
    def measure(self) -> Transcripts:
        return Transcripts(pieces=self._alphabet.pieces, has_words=self._alphabet.has_words)

    @property
    def predict_settings(self) -> dict[str, Any]:
        """Where the config does not tell how many samples a frame has, the export measures that."""
        strides = None if self.config.get("add_adapter") else self.config.get("conv_stride")
        return {
            "frame_samples": strides and math.prod(strides),
            "has_language_model": self._has_language_model,
        }

    def label_of(self, row: Row, given: Any) -> str | None:
        """For a model without words, a label is scored only if it is written in the model's own tokens."""
        text = row.optional_text("text")
        if text is None or self.measure.has_words:
            return text
        for tokens in (text.split(), list("".join(text.split()))):
            if all(token in self._vocabulary for token in tokens):
                return " ".join(tokens)
        count_unknown(self.classes.unknown, text)
        return None

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        return None if batch.cut else sample.label

    def save_files(self, folder: Path) -> None:
        """wav2vec2's tokenizers save no tokenizer.json, and transformers.js loads nothing else."""
        kind = read_json(self.folder / "tokenizer_config.json").get("tokenizer_class") or "Wav2Vec2"
        if kind.startswith("Wav2Vec2") and not (path := folder / "tokenizer.json").exists():
            tokens = {index: token for token, index in self._vocabulary.items()}
            tokenizer = Tokenizer(models.BPE(self._vocabulary, merges=[]))
            blank = tokens.get(self.config.get("pad_token_id", 0), "<pad>")
            marks = (decoders.Replace(it, "") for it in self._vocabulary if SILENT_TOKEN.fullmatch(it))
            tokenizer.decoder = decoders.Sequence(
                [decoders.CTC(blank, self._alphabet.delimiter or "|"), *marks]
            )
            tokenizer.save(str(path))


class SpeechToText(Transcribing):
    name = SpeechRecognition.name
    reads = SpeechReader
    reader: SpeechReader
    architectures = ("ForConditionalGeneration", "SpeechEncoderDecoderModel")
    auto_model = "AutoModelForSpeechSeq2Seq"
    measure = SpokenWords()
    predictor = Transcriber

    def learn(self, *, attention_window: int, takes_mask: bool) -> None:
        times = "times for single words" if self.reader.has_windows else "timestamps"
        modes = f"sampling, {times}, and beam search outside ONNX Runtime"
        padding = "padding: the encoder takes no mask, so batch clips of one length"
        self.untested = [modes] if takes_mask else [padding, modes]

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
