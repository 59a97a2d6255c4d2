"""What a generation config says about the next token, as transformers' greedy search applies it."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from onnxship.core.tensors import Array


class Rules(BaseModel):
    """The fields have the names that the config gives them. Each default has no effect."""

    eos_token_id: list[int] = []
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    bad_words_ids: list[list[int]] = []
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int = 0

    @classmethod
    def of(cls, config: Any) -> Self:
        given = {name: value for name in cls.model_fields if (value := getattr(config, name)) is not None}
        ends = np.ravel(given.pop("eos_token_id", [])).tolist()
        # transformers lets a number of new tokens replace the length, and never bans the end as a bad word.
        if "min_new_tokens" in given:
            given.pop("min_length", None)
        bad = [word for word in given.pop("bad_words_ids", []) if word not in ([end] for end in ends)]
        return cls(eos_token_id=ends, bad_words_ids=bad, **given)

    def apply(self, scores: Array, tokens: list[int], step: int) -> None:
        """Change one row's `scores` for the token after `tokens`, of which `step` were generated."""
        if self.repetition_penalty != 1:
            scores[tokens] *= self.repetition_penalty ** -np.sign(scores[tokens])
        scores[self.suppress_tokens] = -np.inf
        if step == 0:
            scores[self.begin_suppress_tokens] = -np.inf
        if len(tokens) < self.min_length or step < self.min_new_tokens:
            scores[self.eos_token_id] = -np.inf
        size = self.no_repeat_ngram_size
        seen = [tokens[start : start + size] for start in range(len(tokens) - size + 1)] if size else []
        for *before, last in (*self.bad_words_ids, *seen):
            if tokens[len(tokens) - len(before) :] == before:
                scores[last] = -np.inf


class Speech(BaseModel):
    """What a speech model's other modes need. Only Whisper has languages and timestamps."""

    most_tokens: int
    languages: list[int] = []
    """The tokens that the second one of the prompt is chosen from. Empty if the config fixes it."""
    first_timestamp: int | None = None
    """The token for 0 s. All later tokens are timestamps too, and the one before it is <|notimestamps|>."""
    max_initial_timestamp_index: int | None = None
    frame_seconds: float = 0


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
