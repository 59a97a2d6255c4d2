"""Beam search as transformers does it by default: the text with the best mean log-probability wins."""

from typing import Protocol

import numpy as np

from onnxship.core.tensors import Array
from onnxship.pipelines.generation.rules import Rules

BEAMS = 5


class BeamFeed(Protocol):
    def __call__(self, tokens: Array, mask: Array, keep: int) -> Array: ...

    def reorder(self, rows: Array) -> None:
        """Go on from the caches of these rows."""


def beam_search(feed: BeamFeed, rules: Rules, prompt: list[int], most: int) -> list[int]:
    """The new tokens for one prompt. `feed` takes a row for each beam."""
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
