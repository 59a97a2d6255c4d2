"""Whisper's languages and timestamps, and how it goes through a long recording by those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnxship.predict.decoding import Decoding, Feed, Rules, Speech
from onnxship.predict.tensors import Array

FRAMES_A_TIMESTAMP = 2


@dataclass(kw_only=True)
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


def timed_windows(
    decoding: Decoding, prompt: Array, feed_at: Callable[[int], Feed | None], width: int, most: int
) -> Iterator[tuple[int, Array]]:
    """Each window's first frame and tokens. It starts where the last whole segment before it ended.

    `feed_at` gives the decoder behind the window from that frame on, or None beyond the recording's end.
    """
    speech, start = decoding.speech, 0
    assert speech is not None and speech.first_timestamp is not None
    decoding = replace(decoding, rules=TimestampRules(**vars(decoding.rules), speech=speech))
    while feed := feed_at(start):
        tokens = decoding.until_end(decoding.greedy(feed, prompt, np.ones_like(prompt)), most)[0]
        tokens, length = _whole_segments(tokens[~np.isin(tokens, decoding.ends)], speech.first_timestamp)
        yield start, tokens
        start += length or width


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
