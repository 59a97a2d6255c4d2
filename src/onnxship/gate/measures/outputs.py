"""The outputs of a user's own network, whose meaning only the user's metrics know."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, PrivateAttr

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.distance import masked_positions
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.measures.embeddings import COSINE_LIMITS, cosine, cosine_figures

Scorer = Callable[[Tensors, Tensors, Any], Array]
"""A metric's values on one sample, from the file's outputs, PyTorch's and the packed label."""
# A cosine says little about so few values (of one, only the sign), so these are compared over all samples.
FEW_VALUES = 3
ROUNDING = 1e-14


class OwnMetric(BaseModel):
    name: str
    on_labels: bool
    """Whether it needs only the label. PyTorch then has a value too, which the file's must stay near."""
    percentile: float | None
    """Which of all the values is the figure. None stands for their mean."""
    higher_is_better: bool
    limit: float | None

    def summarise(self, values: Array) -> float:
        return float(values.mean() if self.percentile is None else np.percentile(values, self.percentile))

    @property
    def note(self) -> str | None:
        if self.percentile is None:
            return None
        ends: dict[float, str] = {0: "the minimum", 100: "the maximum"}
        return ends.get(self.percentile, f"percentile {self.percentile:g}")

    @property
    def label_metric(self) -> LabelMetric:
        is_mean = self.percentile is None
        return LabelMetric(self.name, self.summarise, self.higher_is_better, has_interval=is_mean)


class Observation(NamedTuple):
    cosines: dict[str, float]
    few: dict[str, Array]
    """PyTorch's and the file's values, for the outputs that have too few for a cosine."""
    sums: dict[str, Array]
    """For each float output: its size, and the sums of PyTorch's values, their squares and squared errors."""
    matches: dict[str, dict[int, Counts]]
    """For each value that PyTorch gives, how often the file gives it too, and of how many."""
    own: dict[str, Array]


class Outputs(Measure):
    """Float outputs are held to a cosine, and the others to agreement. The truth is a packed label."""

    metrics: tuple[OwnMetric, ...] = ()
    _scorers: Mapping[str, Scorer] = PrivateAttr(default_factory=dict)

    def with_scorers(self, scorers: Mapping[str, Scorer]) -> Self:
        """The functions cannot be stored, so each step that needs them gets them from the factory."""
        live = self.model_copy()
        live._scorers = scorers
        return live

    def label_warnings(self, figure: Figure) -> list[str]:
        """What guessing would reach on the user's own metric is unknown."""
        return []

    def for_made_up_answers(self) -> Self:
        """Without the user's metrics, which may be undefined, as a signal-to-noise ratio is without noise."""
        return self.with_scorers({})

    @property
    def limits(self) -> Limits:
        own = {
            metric.name: Limit(metric.limit, metric.limit, floor=metric.higher_is_better, own_scale=True)
            for metric in self.metrics
        }
        discrete = "it needs an output of whole numbers"
        usual = {
            "agreement": Limit(0.98, 0.95, counted=True, needs=discrete),
            "minority_agreement": Limit(0.75, 0.6, counted=True, needs=f"{discrete} that differ"),
            "score_error": Limit(0.05, 0.15, floor=False, needs="it needs an output of floats that vary"),
        }
        return COSINE_LIMITS | usual | own

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Observation:
        seen = Observation({}, {}, {}, {}, {})
        for name, theirs in expected.items():
            if theirs.dtype.kind != "f":
                values, places, totals = np.unique(theirs.ravel(), return_inverse=True, return_counts=True)
                hits = np.bincount(places, (theirs == actual[name]).ravel(), len(values))
                seen.matches[name] = dict(zip(values.tolist(), zip(hits, totals, strict=True), strict=True))
                continue
            kept = ~masked_positions(theirs)
            sides = np.stack([theirs[kept], actual[name][kept]])
            wanted, given = sides.astype(float)
            errors = np.square(given - wanted).sum()
            seen.sums[name] = np.array([wanted.size, wanted.sum(), wanted @ wanted, errors])
            if kept.sum() > FEW_VALUES:
                seen.cosines[name] = float(cosine(*sides))
            else:
                seen.few[name] = sides
        for metric in self.metrics:
            if not metric.on_labels and metric.name in self._scorers:
                seen.own[metric.name] = self._scorers[metric.name](actual, expected, truth)
        return seen

    def figures(self, observations: list[Observation]) -> list[Figure]:
        first, figures = observations[0], []
        for name in dict.fromkeys(name for seen in observations for name in (*seen.cosines, *seen.few)):
            cosines = [seen.cosines[name] for seen in observations if name in seen.cosines]
            if few := [seen.few[name] for seen in observations if name in seen.few]:
                cosines += [float(cosine(*np.concatenate(few, axis=1)))] * len(few)
            figures += cosine_figures(name, np.array(cosines))
            sums = np.sum([seen.sums[name] for seen in observations if name in seen.sums], axis=0)
            figures += self._score_error(name, sums, on_request=len(few) < len(observations))
        for name in first.matches:
            figures += self._agreements(name, [seen.matches[name] for seen in observations])
        own = (metric for metric in self.metrics if metric.name in first.own)
        return figures + [self._own(it, [seen.own[it.name] for seen in observations]) for it in own]

    def _own(self, metric: OwnMetric, rows: list[Array]) -> Figure:
        values, unit = np.concatenate(rows), "values" if max(map(len, rows)) > 1 else "samples"
        if not values.size:
            return self.figure(metric.name, None, 0, unit, note="the metric gave no value on any sample")
        return self.figure(metric.name, metric.summarise(values), values.size, unit, note=metric.note)

    def _agreements(self, output: str, rows: list[dict[int, Counts]]) -> list[Figure]:
        """With minority agreement, since a mask that is mostly false agrees with one that always is."""
        totals: Counter[int] = Counter()
        for row in rows:
            totals.update({value: int(counts[1]) for value, counts in row.items()})

        def rate(name: str, left_out: int | None) -> Figure:
            kept = ([counts for value, counts in row.items() if value != left_out] for row in rows)
            return self.rate(name, [np.sum([(0, 0), *row], axis=0) for row in kept], "values", output=output)

        if len(totals) < 2:
            return [rate("agreement", None)]
        return [rate("agreement", None), rate("minority_agreement", totals.most_common(1)[0][0])]

    def scores(self, answer: Tensors, truth: str | None) -> dict[LabelMetric, Counts]:
        on_labels = (metric for metric in self.metrics if metric.on_labels and truth is not None)
        return {it.label_metric: self._scorers[it.name](answer, {}, truth).tolist() for it in on_labels}

    def _score_error(self, output: str, sums: Array, *, on_request: bool) -> list[Figure]:
        """Scores that vary around a large mean have a cosine near 1 with that mean alone."""
        count, total, squares, errors = sums
        if not count or (spread := squares - total**2 / count) <= ROUNDING * squares:
            return []
        value = float(np.sqrt(errors / spread))
        return [self.figure("score_error", value, int(count), "values", output=output, on_request=on_request)]
