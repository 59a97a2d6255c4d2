"""The other ways in which speech is transcribed: by beam search, and with timestamps, window by window.

PyTorch and the ONNX files go through these same loops, each led by its own answers.
"""

from collections.abc import Callable
from itertools import islice
from typing import Protocol

import numpy as np

from onnxship.core.tensors import Array, Model, Tensors
from onnxship.gate.measures.transcripts import LANGUAGE, TIMES, TRANSCRIPT
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.predict.decoding import Decoding, Feed, Rules
from onnxship.predict.timestamps import FRAMES_A_TIMESTAMP, heard_language, timed_windows

FEATURES = "input_features"
BEAMS = 5
# A model that hardly moves on is stopped after this many times the windows that the recording fills.
PATIENCE = 3


class BeamFeed(Protocol):
    def __call__(self, tokens: Array, mask: Array, keep: int) -> Array: ...

    def reorder(self, rows: Array) -> None:
        """Go on from the caches of these rows."""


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

    assert speech.first_timestamp is not None
    first, width, recording = speech.first_timestamp, case.source[FEATURES].shape[-1], case.recording
    end = round(case.seconds / speech.frame_seconds)

    def feed_at(start: int) -> Feed | None:
        if not start:
            return new_stream(context)
        if start >= end:
            return None
        window = recording[..., start : start + width]
        padded = np.pad(window, ((0, 0), (0, 0), (0, width - window.shape[-1])))
        return new_stream(encode(case.source | {FEATURES: padded}))

    words: list[int] = []
    frames: list[int] = []
    windows = timed_windows(decoding, prompt[:, :-1], feed_at, width, speech.most_tokens)
    for start, tokens in islice(windows, PATIENCE * -(-end // width)):
        words += tokens[tokens < first].tolist()
        frames += (start + FRAMES_A_TIMESTAMP * (tokens[tokens >= first] - first)).tolist()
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
