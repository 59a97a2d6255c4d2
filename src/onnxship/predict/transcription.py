"""Transcribing by an encoder-decoder such as Whisper, window by window."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from onnxship.predict.base import InputError
from onnxship.predict.decoding import Feed, Speech
from onnxship.predict.generation import Generator
from onnxship.predict.sound import SoundModel
from onnxship.predict.sound_files import Recording
from onnxship.predict.tensors import Array, Tensors
from onnxship.predict.timestamps import FRAMES_A_TIMESTAMP, heard_language, timed_windows

WINDOW_SECONDS = 30
"""For a model whose feature extractor has no window of its own."""
PAUSES_A_WINDOW, LAST_PAUSES = 150, 40
"""Without timestamps, a window is cut into so many parts, and ends in the quietest of the last ones."""


class Transcriber(Generator, SoundModel):
    """Takes a recording of any length, and gives its text. Whisper also gives its segments' times."""

    def prepare(self) -> None:
        super().prepare()
        self.speech = self.decoding.speech or Speech(most_tokens=0)
        self.window: int = getattr(self.extractor, "n_samples", WINDOW_SECONDS * self.rate)

    def predict(
        self,
        inputs: list[Any],
        *,
        max_new_tokens: int | None = None,
        language: str | None = None,
        return_timestamps: bool = False,
    ) -> list[dict[str, Any]]:
        """`max_new_tokens` is for each window, and `language` is a code such as "de"."""
        has_times = self.speech.first_timestamp is not None
        if return_timestamps and not has_times:
            raise InputError("This model gives no timestamps. Leave out return_timestamps.")
        answers: list[dict[str, Any]] = []
        for given in inputs:
            recording = Recording(self.blocks(given))
            samples, is_short = recording.part(0, self.window)
            context = self.context_of(source := self.features(samples))
            prompt = self.prompt_for(source, context, language)
            if has_times and (return_timestamps or not is_short):
                chunks = list(self._segments(recording, prompt[:, :-1], context, max_new_tokens))
                answers.append({"text": "".join(it["text"] for it in chunks), "chunks": chunks})
            else:
                answers.append(
                    {"text": " ".join(self._between_pauses(recording, prompt, context, max_new_tokens))}
                )
        return answers

    def prompt_for(self, source: Tensors, context: Tensors, language: str | None = None) -> Array:
        prompt = super().prompt_for(source, context)
        if language:
            known = self.read("generation_config.json").get("lang_to_id") or {}
            if f"<|{language}|>" not in known or prompt.shape[1] < 3:
                codes = ", ".join(sorted(name.strip("<|>") for name in known)) or "none"
                raise InputError(f"The model has no language '{language}'. It has: {codes}.")
            prompt[:, 1] = known[f"<|{language}|>"]
        elif self.speech.languages:
            prompt[:, 1] = heard_language(self.stream(context), prompt[:, :1], self.speech.languages)
        return prompt

    def text_of(self, tokens: list[int]) -> str:
        first = self.speech.first_timestamp
        return super().text_of([token for token in tokens if first is None or token < first])

    def _segments(
        self, recording: Recording, prompt: Array, first_context: Tensors, most: int | None
    ) -> Iterator[dict[str, Any]]:
        first, hop = self.speech.first_timestamp or 0, self.extractor.hop_length

        def feed_at(frame: int) -> Feed | None:
            if not frame:
                return self.stream(first_context)
            samples, _ = recording.part(frame * hop, self.window)
            return self.stream(self.context_of(self.features(samples))) if len(samples) else None

        def seconds(frame: int, token: int) -> float:
            return round((frame + FRAMES_A_TIMESTAMP * (token - first)) * self.speech.frame_seconds, 3)

        room = self.room_after(prompt, most)
        for frame, tokens in timed_windows(self.decoding, prompt, feed_at, self.window // hop, room):
            # Timestamps and words take turns, and the first token is a timestamp.
            runs = [list(run) for _, run in groupby(tokens.tolist(), lambda token: token >= first)]
            for place in range(1, len(runs), 2):
                end = seconds(frame, runs[place + 1][0]) if place + 1 < len(runs) else None
                yield {
                    "text": self.text_of(runs[place]),
                    "timestamp": (seconds(frame, runs[place - 1][-1]), end),
                }

    def _between_pauses(
        self, recording: Recording, prompt: Array, first_context: Tensors, most: int | None
    ) -> Iterator[str]:
        start, is_last, part = 0, False, self.window // PAUSES_A_WINDOW
        while not is_last:
            samples, is_last = recording.part(start, self.window)
            if not is_last:
                loudness = np.square(samples[-LAST_PAUSES * part :]).reshape(LAST_PAUSES, part).sum(axis=1)
                samples = samples[: self.window - (LAST_PAUSES - int(loudness.argmin())) * part + part // 2]
            context = first_context if is_last and not start else self.context_of(self.features(samples))
            yield self.text_of(self.continued(prompt, context, most))
            start += len(samples)
