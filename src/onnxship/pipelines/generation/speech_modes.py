"""The other ways in which speech is transcribed: by beam search, and with timestamps, window by window.

PyTorch and the ONNX files go through these same loops, each led by its own answers.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from onnxship.core.tensors import Array, Model, Tensors
from onnxship.gate.measures.transcripts import LANGUAGE, TIMES, TRANSCRIPT
from onnxship.pipelines.generation.decoding import Decoding, Feed, Rules, Speech
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens

FEATURES = "input_features"
BEAMS = 5
FRAMES_A_TIMESTAMP = 2
# A model that hardly moves on is stopped after this many times the windows that the recording fills.
PATIENCE = 3


class BeamFeed(Protocol):
    def __call__(self, tokens: Array, mask: Array, keep: int) -> Array: ...

    def reorder(self, rows: Array) -> None:
        """Go on from the caches of these rows."""


class TimestampRules(Rules):
    """Whisper writes each segment as a timestamp, its words, and a later timestamp."""

    speech: Speech

    def apply(self, scores: Array, tokens: list[int], step: int) -> None:
        super().apply(scores, tokens, step)
        first, latest = self.speech.first_timestamp, self.speech.max_initial_timestamp_index
        assert first is not None
        new = tokens[len(tokens) - step :]
        scores[first - 1] = -np.inf
        if not new:
            scores[:first] = -np.inf
            if latest is not None:
                scores[first + latest + 1 :] = -np.inf
        elif new[-1] < first:
            scores[first : max(new) + 1] = -np.inf
        elif step == 1 or new[-2] >= first:
            scores[first:] = -np.inf
        else:  # A segment has ended. The next may start at once, or the text may end.
            scores[: self.eos_token_id[0]] = scores[first : new[-1]] = -np.inf
        if np.logaddexp.reduce(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf


def transcribe(
    case: ForcedTokens, decoding: Decoding, encode: Model, new_stream: Callable[[Tensors], BeamFeed]
) -> Tensors:
    """A case with a recording is transcribed with timestamps, and any other by beam search.

    `encode` turns the encoder's inputs into what the decoder takes of it, which `new_stream` is given.
    """
    speech, context, prompt, answer = decoding.speech, encode(case.source), case.tokens.copy(), {}
    assert speech is not None
    if speech.languages:
        answer[LANGUAGE] = prompt[:, 1] = heard_language(new_stream(context), prompt[:, :1], speech.languages)
    if case.recording is None:
        beams = new_stream({name: array.repeat(BEAMS, axis=0) for name, array in context.items()})
        best = beam_search(beams, decoding.rules, prompt[0].tolist(), speech.most_tokens)
        return answer | {TRANSCRIPT: np.array([best])}

    # Each window starts where the last whole segment of the one before it ended.
    assert speech.first_timestamp is not None
    first, width, prompt = speech.first_timestamp, case.source[FEATURES].shape[-1], prompt[:, :-1]
    decoding = decoding.model_copy(update={"rules": TimestampRules(**dict(decoding.rules), speech=speech)})
    words: list[int] = []
    frames: list[int] = []
    start, end = 0, round(case.seconds / speech.frame_seconds)
    for _ in range(PATIENCE * -(-end // width)):
        steps = decoding.greedy(new_stream(context), prompt, np.ones_like(prompt))
        tokens = decoding.until_end(steps, speech.most_tokens)[0]
        tokens, length = _whole_segments(tokens[~np.isin(tokens, decoding.ends)], first)
        words += tokens[tokens < first].tolist()
        frames += (start + FRAMES_A_TIMESTAMP * (tokens[tokens >= first] - first)).tolist()
        if (start := start + (length or width)) >= end:
            break
        window = case.recording[..., start : start + width]
        padded = np.pad(window, ((0, 0), (0, 0), (0, width - window.shape[-1])))
        context = encode(case.source | {FEATURES: padded})
    return answer | {TRANSCRIPT: np.array([words], int), TIMES: np.unique(frames) * speech.frame_seconds}


def beam_search(feed: BeamFeed, rules: Rules, prompt: list[int], most: int) -> list[int]:
    """The new tokens with the best mean log-probability, as in transformers. `feed` takes a row a beam."""
    rows, tokens = [prompt] * BEAMS, np.tile(prompt, (BEAMS, 1))
    totals = np.where(np.arange(BEAMS) == 0, 0, -np.inf)
    finished: list[tuple[float, list[int]]] = []
    # So many candidates leave enough beams even if every beam would end.
    considered = BEAMS * (1 + len(rules.eos_token_id))
    for length in range(1, most + 1):
        logits = feed(tokens, np.ones_like(tokens), 1)[:, 0]
        logits = logits - logits.max(axis=-1, keepdims=True)
        log_probs = logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))
        for own, row in zip(log_probs, rows, strict=True):
            rules.apply(own, row, length - 1)
        scores = (log_probs + totals[:, None]).ravel()
        best = np.argpartition(-scores, considered)[:considered]
        best = best[np.argsort(-scores[best])]
        (parents, new), totals = np.divmod(best, logits.shape[1]), scores[best]
        rows = [[*rows[parent], token] for parent, token in zip(parents, new.tolist(), strict=True)]
        ends = np.isin(new, rules.eos_token_id) | (length == most)
        finished += [(totals[place] / length, rows[place]) for place in np.flatnonzero(ends[:BEAMS])]
        finished = sorted(finished, reverse=True)[:BEAMS]
        going = np.flatnonzero(~ends)[:BEAMS]
        if not going.size or (len(finished) == BEAMS and totals[going[0]] / length <= finished[-1][0]):
            break
        feed.reorder(parents[going])
        rows, tokens, totals = [rows[place] for place in going], new[going, None], totals[going]
    return finished[0][1][len(prompt) :]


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
