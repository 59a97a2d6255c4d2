"""Transcribing by CTC, in overlapping chunks. Each chunk's edges are heard as context and then dropped."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from onnxship.predict.alphabet import Alphabet, timed_words
from onnxship.predict.base import InputError
from onnxship.predict.sound import SoundModel
from onnxship.predict.sound_files import Recording
from onnxship.predict.tensors import Array

EDGE_SHARE = 1 / 6
"""Of a chunk, on each side, as in transformers' pipeline."""


class CtcTranscriber(SoundModel):
    """Takes a recording of any length, and gives its text, and each word with its times in seconds."""

    def prepare(self) -> None:
        super().prepare()
        alphabet = Alphabet(self.read)
        self.labels, self.has_words = alphabet.pieces, alphabet.has_words
        self.separator = " " if self.has_words or alphabet.of_phonemes else ""

    def predict(
        self, inputs: list[Any], *, chunk_length_s: float = 20, language_model: bool = True
    ) -> list[dict[str, Any]]:
        if chunk_length_s < 1:
            raise InputError("A chunk_length_s below 1 leaves the model no context. Give 1 or more.")
        decoder = self._n_grams if language_model and self.settings["has_language_model"] else None
        return [self._transcribe(given, chunk_length_s, decoder) for given in inputs]

    def _transcribe(self, given: Any, seconds: float, decoder: Any) -> dict[str, Any]:
        kept, starts, ends = [], [], []
        for logits, times in self._frames(Recording(self.blocks(given)), seconds):
            kept.append(logits if decoder else logits.argmax(axis=-1))
            starts.append(times[:-1])
            ends.append(times[1:])
        frames, start_of, end_of = map(np.concatenate, (kept, starts, ends))
        if decoder and len(frames):
            words = [(word, *span) for word, span in decoder.decode_beams(frames)[0][2]]
        else:
            words = list(timed_words(frames.tolist(), self.labels, self.has_words))
        chunks = [
            {"text": word, "timestamp": (round(float(start_of[first]), 5), round(float(end_of[end - 1]), 5))}
            for word, first, end in words
        ]
        return {"text": self.separator.join(word for word, _, _ in words), "chunks": chunks}

    def _frames(self, recording: Recording, seconds: float) -> Iterator[tuple[Array, Array]]:
        """For each chunk, the logits of the frames that count, and the times of their edges."""
        unit, fixed = self.settings["frame_samples"] or 1, self.graph.fixed_length("input_values")
        length = fixed or round(seconds * self.rate / unit) * unit
        edge = round((fixed or seconds * self.rate) * EDGE_SHARE / unit) * unit
        hop = getattr(self.extractor, "hop_length", 1)  # What is left after the last whole hop is masked.
        start, is_last = 0, False
        while not is_last:
            samples, is_last = recording.part(start, length)
            logits = self.graph(self.features(samples))["logits"][0]
            heard = fixed or max(len(samples), self.settings["fewest_samples"])
            frame = self.settings["frame_samples"] or heard / len(logits)
            first = round(edge / frame) if start else 0
            last = math.ceil(len(samples) // hop * hop / frame) if is_last else round((length - edge) / frame)
            logits = logits[first:last]
            yield logits, (start + frame * np.arange(first, first + len(logits) + 1)) / self.rate
            start += length - 2 * edge

    @cached_property
    def _n_grams(self) -> Any:
        try:
            import kenlm  # noqa: F401  Without it, pyctcdecode fails only later, and obscurely.
            from pyctcdecode import BeamSearchDecoderCTC
        except ImportError:
            raise InputError(
                "This model decodes with its n-gram model. For that, run: pip install -r requirements.txt. "
                "To decode without it, pass language_model=False."
            ) from None
        return BeamSearchDecoderCTC.load_from_dir(str(self.folder))
