"""A language model's next-token scores, as teacher forcing reduces them."""

from typing import Any

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, Measure
from onnxship.gate.statistics import middle_of, resampled_sums


class NextTokens(Measure):
    """The last column is the token that follows, and the first is PyTorch's best."""

    output: str = "log_probs"
    on_own_output: bool = False
    """Whether the text is PyTorch's greedy output, whose perplexity falls if an error sharpens the scores."""

    @property
    def limits(self) -> Limits:
        return {
            "perplexity_rise": Limit(0.03, 0.15, floor=False, squared=True),
            "agreement": Limit(0.95, 0.90, counted=True) if self.on_own_output else Limit(None, None),
        }

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        theirs, ours = expected[self.output], actual[self.output]
        agreeing = (ours[..., :-1].argmax(axis=-1) == 0).sum()
        their_loss, our_loss = (-side[..., -1].sum(dtype=float) for side in (theirs, ours))
        return their_loss, our_loss, agreeing, ours[..., -1].size

    def figures(self, observations: list[Counts]) -> list[Figure]:
        counts = np.array(observations)
        loss, _, _, tokens = sums = counts.sum(axis=0)
        rise = self.figure("perplexity_rise", float(_rise(sums)), int(tokens), "tokens")
        rise.interval = middle_of(_rise(resampled_sums(counts)))
        rise.note = f"PyTorch's perplexity is {np.exp(loss / tokens):.4g}"
        return [rise, self.rate("agreement", counts[:, 2:].tolist(), "tokens")]

    def on_few_inputs(self, observations: list[Counts], alone: list[Counts]) -> list[Figure]:
        return self.figures(observations)


def _rise(sums: Array) -> Array:
    theirs, ours, _, tokens = sums.T
    return np.expm1(np.minimum((ours - theirs) / tokens, 50))
