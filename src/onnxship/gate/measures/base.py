"""What all measures share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.label_checks import label_warnings
from onnxship.gate.statistics import Metric, bootstrap_interval, effective_count, mean, rate_interval, ratio

Counts = Sequence[float]


class Call(NamedTuple):
    """How close a row's answer was, in PyTorch's scores."""

    lead: float
    """Of PyTorch's answer over the next best."""
    overturned: float
    """Of PyTorch's answer over the file's. It is zero if they are the same."""


def row_agreement(limit: float, four_bit: float) -> Limits:
    """The limits where a row has one answer. The errors that change 2% of rows overturn leads up to 25%."""
    lead = 0.25 if limit >= 0.98 else 0.5
    return {
        "agreement": Limit(limit, four_bit, counted=True, one_a_row=True),
        "overturned_lead": Limit(lead, 2 * lead, floor=False, needs="it needs inputs of full length"),
    }


@dataclass(frozen=True)
class LabelMetric:
    """The task's own metric, computed from what `Measure.score` gives for each labelled row."""

    name: str
    compute: Metric = ratio
    higher_is_better: bool = True
    unit: str = "rows"

    def count(self, counts: Array) -> int:
        """How many units the metric rests on. With none, it is left out."""
        return len(counts)

    def interval(self, counts: Array) -> tuple[float, float]:
        return rate_interval(counts) if self.compute is ratio else bootstrap_interval(self.compute, counts)


class Measure(BaseModel, ABC):
    """Compares a variant's answers with PyTorch's. It sees one case at a time, without padding."""

    output: str = "logits"

    @property
    @abstractmethod
    def limits(self) -> Limits:
        """The default limit of each figure that is a budget."""

    @abstractmethod
    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Any:
        """Reduce one case to the little that `figures` needs."""

    @abstractmethod
    def figures(self, observations: list[Any]) -> list[Figure]:
        """How close the variant is to PyTorch, the main figure first."""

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

    def for_made_up_answers(self) -> Measure:
        """The measure for the search's magnified errors. It gives this measure's first figures, in order."""
        return self

    def in_words(self, answer: Tensors, truth: Any) -> str:
        """One case's answer, for showing the rows where it changed. Empty where an answer is a vector."""
        return ""

    def class_of(self, answer: Tensors) -> str:
        """The class that the answer gives its whole row. Empty where rows have no classes."""
        return ""

    def mean(self, name: str, rows: Sequence[float], unit: str) -> Figure:
        """The figure for one error a row."""
        errors = np.array(rows)
        interval = bootstrap_interval(mean, errors)
        return Figure(
            name=name, output=self.output, value=mean(errors), interval=interval, count=len(errors), unit=unit
        )

    def rate(self, name: str, rows: Sequence[Counts], unit: str) -> Figure:
        """The figure for `(hits, total)` counts, one pair a row."""
        counts = np.array(rows, dtype=float).reshape(-1, 2)
        total = int(counts[:, 1].sum())
        if not total:
            note = f"PyTorch's answers hold no {unit} to compare with; pass rows that do with --data"
            return Figure(name=name, output=self.output, value=None, count=0, unit=unit, note=note)
        return Figure(
            name=name,
            output=self.output,
            value=ratio(counts),
            count=total,
            unit=unit,
            interval=rate_interval(counts),
            effective_count=effective_count(counts),
        )

    def overturned_lead(self, calls: Sequence[Call], real_rows: Sequence[Call]) -> Figure:
        """The clearest answer that the file changes, as a share of the median lead on real rows."""
        worst, usual = max(it.overturned for it in calls), float(np.median([it.lead for it in real_rows]))
        value = worst / usual if usual else float(worst > 0)
        return Figure(name="overturned_lead", output=self.output, value=value, count=len(calls), unit="rows")
