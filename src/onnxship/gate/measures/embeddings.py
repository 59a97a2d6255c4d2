"""Embeddings and other float tensors, compared by direction."""

from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.statistics import bootstrap_interval, mean, rank_correlation

COSINE_LIMITS: Limits = {"cosine": Limit(0.995, 0.97), "worst_cosine": Limit(0.98, 0.93)}
PICTURE, TEXT = "image_embeds", "text_embeds"
NEIGHBOURS = 10
# Among fewer vectors, most are neighbours anyway. More would take memory and say little new.
FEWEST_SEARCHED, MOST_SEARCHED = 2 * NEIGHBOURS, 4000
SEARCH_LIMITS: Limits = {
    "neighbours_kept": Limit(None, None, needs=f"it needs {FEWEST_SEARCHED} held-out rows"),
    "batch_drift": Limit(None, None, floor=False, needs="it needs a target that takes batches"),
}


class Seen(NamedTuple):
    cosines: Array
    vectors: Array | None
    """PyTorch's and the file's, as [side, sample, feature]. None if the output is not pooled."""


class Embeddings(Measure):
    """A case with a truth holds two texts, and the truth is how alike they are."""

    pooled: bool = True
    """Whether the first axis counts samples. Otherwise the whole tensor is one sample."""
    label_metric: ClassVar[LabelMetric] = LabelMetric("spearman", rank_correlation)

    @property
    def limits(self) -> Limits:
        return COSINE_LIMITS | (SEARCH_LIMITS if self.pooled else {})

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Seen:
        samples = len(expected[self.output]) if self.pooled else 1
        sides = np.stack([side[self.output].reshape(samples, -1) for side in (expected, actual)])
        return Seen(cosine(*sides), sides if self.pooled else None)

    def figures(self, observations: list[Seen]) -> list[Figure]:
        return [*self._cosines(observations), *self._neighbours_kept(observations)]

    def in_batches(self, observations: list[Seen], alone: list[Seen]) -> list[Figure]:
        """Batch drift is how far a vector moves with its batch, beyond PyTorch's own, over its length."""
        if not self.pooled:
            return self.figures(observations)
        batched, single = _vectors(observations), _vectors(alone)
        theirs, ours = batched - single
        lengths = np.linalg.norm(single[0], axis=1)
        moves = np.linalg.norm(ours - theirs, axis=1) / np.where(lengths, lengths, 1)
        drift = self.figure("batch_drift", float(moves.max()), len(moves), "samples")
        return [*self.figures(observations), drift]

    def on_few_inputs(self, observations: list[Seen], alone: list[Seen]) -> list[Figure]:
        return self._cosines(observations)

    def score(self, answer: Tensors, truth: float | None) -> Counts | None:
        return None if truth is None else (float(cosine(*answer[self.output])), truth)

    def _cosines(self, observations: list[Seen]) -> list[Figure]:
        cosines = np.concatenate([seen.cosines for seen in observations])
        usual, worst = cosine_figures(self.output, cosines)
        if len(cosines) > 1:
            usual.interval = bootstrap_interval(mean, cosines)
        return [usual, worst]

    def _neighbours_kept(self, observations: list[Seen]) -> list[Figure]:
        """Each sample searches the others. A text that is in several pairs counts once."""
        if not self.pooled:
            return []
        vectors = _vectors(observations)[:, :MOST_SEARCHED]
        units = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)
        units = units[:, ~np.tril(units[0] @ units[0].T > 1 - 1e-5, -1).any(axis=1)]
        if units.shape[1] < FEWEST_SEARCHED:
            return []
        theirs, ours = map(_nearest, units)
        kept = (theirs[:, :, None] == ours[:, None, :]).sum(axis=(1, 2))
        return [self.rate("neighbours_kept", [(count, NEIGHBOURS) for count in kept], "neighbours")]


class Caption(TypedDict):
    tokens: list[int]
    is_label: bool
    """Whether the data has it. A built-in sentence only stands in, and competes for no other picture."""


class Pairing(NamedTuple):
    same_text: bool
    """Whether the same wins among the texts that were fed with the picture."""
    picture: Array
    text: Array
    """PyTorch's vector and the file's."""
    caption: Caption


class PairedEmbeddings(Measure):
    """Which text fits a picture best, and the vectors of the picture and of its own text, which is the first.

    A picture agrees if the same text wins among those fed with it, and among all the texts of the data.
    """

    output: str = "logits_per_image"
    limits: ClassVar[Limits] = {"agreement": Limit(0.95, 0.9, counted=True)} | COSINE_LIMITS

    def observe(self, expected: Tensors, actual: Tensors, truth: Caption) -> Pairing:
        picture, text = (np.stack([expected[name][0], actual[name][0]]) for name in (PICTURE, TEXT))
        same = expected[self.output][0].argmax() == actual[self.output][0].argmax()
        return Pairing(bool(same), picture, text, truth)

    def figures(self, observations: list[Pairing]) -> list[Figure]:
        """A text that goes with several pictures counts once."""
        texts = {tuple(it.caption["tokens"]): it for it in observations}.values()
        pictures = np.stack([it.picture for it in observations], axis=1)
        same = np.array([it.same_text for it in observations])
        if labels := [it.text for it in texts if it.caption["is_label"]]:
            theirs, ours = np.einsum("spf,lsf->spl", pictures, np.stack(labels)).argmax(axis=-1)
            same &= theirs == ours
        return [
            self.rate("agreement", [(it, 1) for it in same], "rows"),
            *cosine_figures(PICTURE, cosine(*pictures)),
            *cosine_figures(TEXT, cosine(*np.stack([it.text for it in texts], axis=1)), "texts"),
        ]


def _vectors(observations: list[Seen]) -> Array:
    return np.concatenate([seen.vectors for seen in observations if seen.vectors is not None], axis=1)


def _nearest(units: Array) -> Array:
    similarities = units @ units.T
    np.fill_diagonal(similarities, -np.inf)
    return np.argpartition(-similarities, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]


def cosine(first: Array, second: Array) -> Array:
    """Along the last axis. Two zero vectors agree; a zero vector and any other do not."""
    first, second = first.astype(float), second.astype(float)
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    cosines = (first * second).sum(axis=-1) / np.where(lengths, lengths, 1)
    return np.where((first == second).all(axis=-1), 1.0, cosines)


def cosine_figures(output: str, cosines: Array, unit: str = "samples") -> list[Figure]:
    return [
        Figure(name=name, output=output, value=float(value), count=len(cosines), unit=unit)
        for name, value in (("cosine", cosines.mean()), ("worst_cosine", cosines.min()))
    ]


class TableRows(Measure):
    """The rows of an embedding table. A row's relative error is the length of its error over its own."""

    output: str = "embeddings"
    limits: ClassVar[Limits] = COSINE_LIMITS

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Array:
        width = expected[self.output].shape[-1]
        theirs, ours = (side[self.output].reshape(-1, width) for side in (expected, actual))
        error = np.abs(ours.astype(float) - theirs)
        lengths = (np.linalg.norm(rows.astype(float), axis=1) for rows in (error, theirs))
        return np.stack([cosine(theirs, ours), error.max(axis=1), error.mean(axis=1), *lengths], axis=1)

    def figures(self, observations: list[Array]) -> list[Figure]:
        cosines, largest, usual, errors, lengths = np.concatenate(observations).T
        relative = errors / np.where(lengths, lengths, 1)
        values = {
            "table_rms_error": np.linalg.norm(errors) / (np.linalg.norm(lengths) or 1),
            "max_absolute_error": largest.max(),
            "mean_absolute_error": usual.mean(),
            "max_relative_error": relative.max(),
            "mean_relative_error": relative.mean(),
        }
        figures = [self.figure(name, float(value), len(errors), "rows") for name, value in values.items()]
        return [*figures, *cosine_figures(self.output, cosines, "rows")]
