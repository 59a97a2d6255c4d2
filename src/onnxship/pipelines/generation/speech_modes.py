"""The other ways in which speech is transcribed: by beam search, and with timestamps, window by window.

PyTorch and the ONNX files go through these same loops, each led by its own answers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxship.core.tensors import Array, Model, Tensors
from onnxship.gate.measures.transcripts import LANGUAGE, TIMES, TRANSCRIPT
from onnxship.pipelines.generation.beam_search import BEAMS, BeamFeed, beam_search
from onnxship.pipelines.generation.decoding import Decoding, Feed
from onnxship.pipelines.generation.rules import Speech, TimestampRules
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens

FEATURES = "input_features"
FRAMES_A_TIMESTAMP = 2
# A model that hardly moves on is stopped after this many times the windows that the recording fills.
PATIENCE = 3


@dataclass(frozen=True)
class Transcriber:
    decoding: Decoding
    speech: Speech
    encode: Model
    """From the encoder's inputs to what the decoder takes of it."""
    new_stream: Callable[[Tensors], BeamFeed]

    def __call__(self, case: ForcedTokens) -> Tensors:
        """A case with a recording is transcribed with timestamps, and any other by beam search."""
        context, prompt, answer = self.encode(case.source), case.tokens.copy(), {}
        if self.speech.languages:
            answer[LANGUAGE] = prompt[:, 1] = heard_language(
                self.new_stream(context), prompt[:, :1], self.speech.languages
            )
        if case.recording is not None:
            return answer | self._with_timestamps(case, context, prompt[:, :-1])
        beams = self.new_stream({name: array.repeat(BEAMS, axis=0) for name, array in context.items()})
        tokens = beam_search(beams, self.decoding.rules, prompt[0].tolist(), self.speech.most_tokens)
        return answer | {TRANSCRIPT: np.array([tokens])}

    def _with_timestamps(self, case: ForcedTokens, context: Tensors, prompt: Array) -> Tensors:
        """Each window starts where the last whole segment of the one before it ended."""
        assert case.recording is not None and self.speech.first_timestamp is not None
        first, width = self.speech.first_timestamp, case.source[FEATURES].shape[-1]
        rules = TimestampRules(**dict(self.decoding.rules), speech=self.speech)
        decoding = self.decoding.model_copy(update={"rules": rules})
        words: list[int] = []
        frames: list[int] = []
        start, end = 0, round(case.seconds / self.speech.frame_seconds)
        for _ in range(PATIENCE * -(-end // width)):
            steps = decoding.greedy(self.new_stream(context), prompt, np.ones_like(prompt))
            tokens = decoding.until_end(steps, self.speech.most_tokens)[0]
            tokens, length = _whole_segments(tokens[~np.isin(tokens, decoding.ends)], first)
            words += tokens[tokens < first].tolist()
            frames += (start + FRAMES_A_TIMESTAMP * (tokens[tokens >= first] - first)).tolist()
            if (start := start + (length or width)) >= end:
                break
            window = case.recording[..., start : start + width]
            padded = np.pad(window, ((0, 0), (0, 0), (0, width - window.shape[-1])))
            context = self.encode(case.source | {FEATURES: padded})
        return {TRANSCRIPT: np.array([words], int), TIMES: np.unique(frames) * self.speech.frame_seconds}


def heard_language(feed: Feed, start: Array, languages: list[int]) -> Array:
    """For each row, the likeliest of these tokens after the `start` token."""
    return np.array(languages)[feed(start, np.ones_like(start), 1)[:, 0, languages].argmax(axis=-1)]


def _whole_segments(tokens: Array, first_timestamp: int) -> tuple[Array, int | None]:
    """The tokens without a last segment that the window cut off and, if it did, the frames before that.

    Two timestamps in a row end one segment and start the next. A last one alone means no more speech.
    """
    is_time = tokens >= first_timestamp
    (ends,) = np.nonzero(is_time[:-1] & is_time[1:])
    if not ends.size or is_time[-2:].tolist() == [False, True]:
        return tokens, None
    return tokens[: ends[-1] + 1], FRAMES_A_TIMESTAMP * int(tokens[ends[-1]] - first_timestamp)
