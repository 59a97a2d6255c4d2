"""Teacher forcing: a decoder is fed given tokens, and its scores for them are compared.

Whole logits would take gigabytes. What is kept of each position is the log-probabilities of PyTorch's best
tokens, of the best other token, and of the token that follows.

The decoder is fed PyTorch's own greedy tokens. Its best token is compared at every step, before any rule of
the generation config, and a tie does not end the comparison.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Self

import numpy as np

from onnxship.core.tensors import Array, Tensors
from onnxship.predict.decoding import Decoding, Feed, preferring

TOP = 8
# The scores of so few positions stay in the processor's cache while they are reduced.
POSITIONS_AT_ONCE = 8
TIMED_TOKENS = 16


@dataclass(frozen=True)
class ForcedTokens:
    """One case of a model that generates. Its fields are stored as inputs, under names that no graph has."""

    source: Tensors
    """The encoder's inputs."""
    tokens: Array
    mask: Array
    prompt: int
    """This many tokens go in at once. Then `steps` go in one at a time, and then the rest."""
    steps: int
    scored_from: int
    top: Array | None = None
    transcript: Array | None = None
    """For speech, PyTorch's tokens, padded with the end token. The decoder also runs free to compare."""
    seconds: float = 0
    """How long the clip is."""
    runs_free: bool = False
    """Whether `tokens` is only a prompt, for one of speech's other modes. Nothing is forced then."""
    recording: Array | None = None
    """For timestamps, the features of the whole clip. `source` is its first window."""

    def as_inputs(self) -> Tensors:
        own = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {f"source/{name}": array for name, array in self.source.items()} | {
            f"forced/{name}": np.asarray(value) for name, value in own.items() if value is not None
        }

    @classmethod
    def of(cls, inputs: Tensors) -> Self:
        def part(prefix: str) -> dict[str, Any]:
            return {
                name.removeprefix(prefix): a if a.ndim else a.item()
                for name, a in inputs.items()
                if name.startswith(prefix)
            }

        return cls(part("source/"), **part("forced/"))

    @property
    def masked_prompt(self) -> tuple[Array, Array]:
        return self.tokens[:, : self.prompt], self.mask[:, : self.prompt]

    @property
    def timed_tokens(self) -> int:
        return self.tokens.shape[1] - self.prompt

    def follow(self, feed: Feed) -> tuple[Tensors, Array]:
        """The reduced answer, and the best tokens that it is about: `top`, or else the model's own."""
        scores, chosen, tops, done = [], [], [], 0
        for start, logits in self._logits(feed):
            count = logits.shape[1]
            top = _best(logits) if self.top is None else self.top[:, done : done + count]
            chosen.append(preferring(top[..., 0], logits))
            scores.append(_reduced(logits, top, self.tokens[:, start + 1 : start + 1 + count]))
            tops.append(top)
            done += count
        answer = {
            "log_probs": np.concatenate(scores, axis=1),
            "greedy_tokens": np.concatenate(chosen, axis=1),
        }
        return answer, np.concatenate(tops, axis=1)

    def _logits(self, feed: Feed) -> Iterator[tuple[int, Array]]:
        last = self.tokens.shape[1] - 1
        edges = {0, *range(self.prompt, self.prompt + self.steps + 1), last}
        for start, end in pairwise(sorted(edge for edge in edges if edge <= last)):
            scored = range(max(start, self.scored_from), end)
            logits = feed(self.tokens[:, start:end], self.mask[:, start:end], len(scored) or 1)
            for first in scored[::POSITIONS_AT_ONCE]:
                yield first, logits[:, first - scored.start :][:, :POSITIONS_AT_ONCE]


def transcript_of(tokens: Array, length: int, decoding: Decoding) -> Array:
    padded = np.pad(tokens, ((0, 0), (0, length - tokens.shape[1])), constant_values=decoding.ends[0])
    return np.where(np.isin(padded, decoding.ends).cumsum(axis=1) > 0, decoding.ends[0], padded)


def _best(logits: Array) -> Array:
    few = np.argpartition(-logits, min(TOP, logits.shape[-1] - 1), axis=-1)[..., :TOP]
    return np.take_along_axis(few, np.argsort(-np.take_along_axis(logits, few, axis=-1), axis=-1), axis=-1)


def _reduced(logits: Array, top: Array, following: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    total = np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    best, next_one = (np.take_along_axis(shifted, ids, axis=-1) for ids in (top, following[..., None]))
    np.put_along_axis(shifted, top, -np.inf, axis=-1)
    return np.concatenate([best, shifted.max(axis=-1, keepdims=True), next_one], axis=-1) - total
