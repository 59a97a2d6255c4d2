"""What all measures share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.statistics import Z, bootstrap_interval, effective_count, mean, rate_interval, ratio

Counts = Sequence[float]
FEWEST_TO_JUDGE = 20
CHECK_LABELS = "Check that the labels mean what the model's do, and that the right columns were read."


@dataclass(frozen=True)
class LabelMetric:
    """The task's own metric, computed from what `Measure.score` gives for each labelled row."""

    name: str
    compute: Callable[[Array], float] = ratio
    higher_is_better: bool = True
    unit: str = "rows"
    units: Callable[[Array], Array] = np.asarray
    """From a line of counts for each row to one for each `unit`, which is what `compute` takes."""
    fewest: int = 1
    has_interval: bool = True
    """False for an extreme, which no resampling of the rows can exceed."""

    def count(self, counts: Array) -> int:
        """How many units the metric rests on. It is 0 for too few, and the metric is then left out."""
        count = len(self.units(counts))
        return count if count >= self.fewest else 0

    def value(self, counts: Array) -> float:
        return self.compute(self.units(counts))

    def interval(self, counts: Array) -> tuple[float, float]:
        units = self.units(counts)
        return rate_interval(units) if self.compute is ratio else bootstrap_interval(self.compute, units)

    def figure(self, counts: Array, output: str) -> Figure:
        fields = {"name": self.name, "unit": self.unit, "higher_is_better": self.higher_is_better}
        return Figure(output=output, value=self.value(counts), count=self.count(counts), **fields)


class Measure(BaseModel, ABC):
    """Compares a variant's answers with PyTorch's. It sees one case at a time, without padding.

    A new one needs only its `limits` and `observe`.
    """

    output: str = "logits"
    unit: str = "rows"
    """What its main figure counts."""

    @property
    @abstractmethod
    def limits(self) -> Limits:
        """The default limit of each figure that is a budget."""

    @abstractmethod
    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Any:
        """Reduce one case to the little that `figures` needs."""

    def figures(self, observations: list[Any]) -> list[Figure]:
        """How close the variant is to PyTorch, the main figure first.

        By default, the first limit's alone: the rate of `(hits, total)` if it is `counted`, or else the mean.
        """
        name, limit = next(iter(self.limits.items()))
        if limit.counted:
            return [self.rate(name, observations, self.unit)]
        errors = np.array(observations)
        interval = bootstrap_interval(mean, errors)
        return [self.figure(name, mean(errors), len(errors), self.unit, interval=interval)]

    def in_batches(self, observations: list[Any], alone: list[Any]) -> list[Figure]:
        """The figures for the same rows as in `alone`, when they are fed in batches."""
        return self.figures(observations)

    def on_few_inputs(self, observations: list[Any], alone: list[Any]) -> list[Figure]:
        """For long inputs and speech's modes. Those are few and alike, so no figure may compare two."""
        return self.figures(observations)[:1]

    @property
    def label_metric(self) -> LabelMetric:
        return LabelMetric("accuracy")

    def score(self, answer: Tensors, truth: Any) -> Counts | None:
        """One case against its label, or None if it has none."""
        return None

    def scores(self, answer: Tensors, truth: Any) -> dict[LabelMetric, Counts]:
        """The same for every metric on labels. Most measures have one."""
        counts = self.score(answer, truth)
        return {} if counts is None else {self.label_metric: counts}

    def with_companions(self, folder: Path) -> Self:
        """The measure with what it needs of the release's other files, such as the tokenizer."""
        return self

    def label_warnings(self, figure: Figure) -> list[str]:
        """A note if PyTorch's own score in `figure` suggests that the labels are not this model's."""
        return label_warnings(figure, classes=None)

    def for_made_up_answers(self) -> "Measure":
        """The measure for the search's magnified errors. It gives this measure's first figures, in order."""
        return self

    def in_words(self, answer: Tensors, truth: Any) -> str:
        """One case's answer, for showing the rows where it changed. Empty where an answer is a vector."""
        return ""

    def class_of(self, answer: Tensors) -> str:
        """The class that the answer gives its whole row. Empty where rows have no classes."""
        return ""

    def figure(self, name: str, value: float | None, count: int, unit: str, **fields: Any) -> Figure:
        """A figure of this measure's output, unless `fields` names another. A `note` is shown beside it."""
        return Figure(name=name, value=value, count=count, unit=unit, **{"output": self.output, **fields})

    def rate(self, name: str, rows: Sequence[Counts], unit: str, **fields: Any) -> Figure:
        """The figure for `(hits, total)` counts, one pair a row."""
        counts = np.array(rows, dtype=float).reshape(-1, 2)
        total = int(counts[:, 1].sum())
        if not total:
            note = f"PyTorch's answers hold no {unit} to compare with; pass rows that do with --data"
            return self.figure(name, None, 0, unit, **fields | {"note": note})
        fields |= {"interval": rate_interval(counts), "effective_count": effective_count(counts)}
        return self.figure(name, ratio(counts), total, unit, **fields)


@dataclass(frozen=True)
class Call:
    """Whether a row's answers agree, and how close PyTorch's was, in its own scores."""

    counts: Counts
    lead: float = 0
    """Of PyTorch's answer over the next best."""
    overturned: float = 0
    """Of PyTorch's answer over the file's. It is zero if they are the same."""


def row_agreement(limit: float, four_bit: float) -> Limits:
    """The limits where a row has one answer. The errors that change 2% of rows overturn leads up to 25%."""
    lead = 0.25 if limit >= 0.98 else 0.5
    return {
        "agreement": Limit(limit, four_bit, counted=True, one_a_row=True),
        "overturned_lead": Limit(lead, 2 * lead, floor=False, needs="it needs inputs of full length"),
    }


class Calls(Measure):
    """A measure of answers that are picked by their scores. Its `observe` gives a `Call`."""

    def figures(self, observations: list[Any]) -> list[Figure]:
        return super().figures([call.counts for call in observations])

    def on_few_inputs(self, observations: list[Any], alone: list[Any]) -> list[Figure]:
        """With the clearest answer that the file changes, as a share of the median lead on real rows."""
        figures = super().on_few_inputs(observations, alone)
        if "overturned_lead" in self.limits:
            worst = max(call.overturned for call in observations)
            usual = float(np.median([call.lead for call in alone]))
            share = worst / usual if usual else float(worst > 0)
            figures.append(self.figure("overturned_lead", share, len(observations), "rows"))
        return figures


def label_warnings(figure: Figure, classes: int | None) -> list[str]:
    """A note if PyTorch's own score on the labels is one that guessing could reach."""
    score, rows = figure.reference, figure.count
    if score is None or rows < FEWEST_TO_JUDGE:
        return []
    if figure.name == "accuracy" and classes:
        chance = 1 / classes
        poor = score <= chance + Z * math.sqrt(chance * (1 - chance) / rows)
    elif figure.name == "spearman":
        poor = score <= Z / math.sqrt(rows - 1)
    elif figure.name in ("wer", "token_error_rate"):
        poor = score >= 0.9
    else:
        poor = figure.higher_is_better and score <= 0.1
    found = f"PyTorch's own {figure.name} on {rows} labelled rows is {score:.2f}"
    return [f"{found}, which is near chance or worse. {CHECK_LABELS}"] if poor else []
