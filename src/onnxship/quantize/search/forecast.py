"""What the gate will say of a candidate, told from the tuning rows.

A rate of changed answers is coarse on few rows: it is often zero, and then says nothing. But it grows in
step with the error. So the error is also applied reversed and magnified, and the changes that this causes
are scaled back. That makes any measure smooth, with several times as many events.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Model, Tensors
from onnxship.gate.budget import COMMON, Budget
from onnxship.gate.cases import Case
from onnxship.gate.distance import Distance, masked_positions
from onnxship.gate.judge import answer_of
from onnxship.gate.measures.base import Measure

MAGNIFICATIONS = (1, -1, 2, -2, 4, -4)
AS_IF_MORE_ROWS = 6
# One-sided, about nine chances in ten that the held-out rows agree.
DEVIATIONS = 1.3
DEVIATIONS_IN_AN_INTERVAL = 3.92
MARGIN_OF_A_MEAN, MARGIN_OF_A_WORST = 1.15, 1.5


@dataclass(frozen=True)
class Forecast:
    figure: Figure | None
    """The check that is closest to its limit. None if the candidate gives no answers."""
    used: float
    """How much of the budget it takes, margin included."""

    @property
    def fits(self) -> bool:
        return self.used <= 1


def forecast(
    model: Model, cases: Iterable[Case], measure: Measure, budget: Budget, held_out: int
) -> Forecast:
    """`held_out` is the number of cases that the gate will have."""
    limits = COMMON | measure.limits
    cases = iter(cases)
    first = next(cases)
    made_up = measure.for_made_up_answers()
    magnifiable = first.expected[made_up.output].dtype.kind == "f"
    counted = any(limit.counted for limit in limits.values())
    factors, as_if = (MAGNIFICATIONS, AS_IF_MORE_ROWS) if counted and magnifiable else ((1,), 1)
    distance = Distance()
    observations: dict[int, list[Any]] = defaultdict(list)
    for case in chain([first], cases):
        actual = distance.add(case, answer_of(model, case))
        if case.header.group == "tuning-probe":
            continue
        for factor in (0, *factors):
            magnified = _magnified(case.expected, actual, factor)
            observations[factor].append(
                (measure if factor == 1 else made_up).observe(case.expected, magnified, case.header.truth)
            )
    figures = {factor: measure.figures(seen) for factor, seen in observations.items()}
    more = held_out / len(observations[0])

    forecasts = [
        _weigh(budget.bind(figure), 0, MARGIN_OF_A_WORST * (figure.value or 0))
        for figure in distance.relative_errors()
    ]
    for place, ideal in enumerate(map(budget.bind, figures[0])):
        values = {factor: figures[factor][place].value for factor in factors}
        if not ideal.is_check or ideal.value is None or values[1] is None:
            continue
        worse = 1 if ideal.at_least is None else -1
        losses = {factor: worse * ((value or 0) - ideal.value) for factor, value in values.items()}
        if limits[ideal.name].counted:
            loss = sum(losses.values()) / sum(map(abs, factors))
            chance = math.sqrt(max(loss, 0) / ideal.count * (1 / more + 1 / as_if))
            # On a handful of rows, no margin would do. Half of the budget always stays usable.
            padded = loss + min(DEVIATIONS * chance, loss)
        else:
            loss = losses[1]
            padded = loss * (MARGIN_OF_A_WORST if ideal.name.startswith("worst") else MARGIN_OF_A_MEAN)
            if interval := figures[1][place].interval:
                chance = (interval[1] - interval[0]) / DEVIATIONS_IN_AN_INTERVAL * math.sqrt(1 + 1 / more)
                padded = max(padded, loss + min(DEVIATIONS * chance, loss))
        expected = ideal.model_copy(update={"value": ideal.value + worse * loss, "interval": None})
        forecasts.append(_weigh(expected, ideal.value, padded))
    forecasts += [
        _own(figure) for figure in map(budget.bind, figures[1][len(figures[0]) :]) if figure.is_check
    ]
    return max(forecasts, key=lambda forecast: forecast.used, default=Forecast(None, 0))


def squared_error(model: Model, cases: Iterable[Case]) -> float:
    """Relative, and summed over the outputs. The errors of separate layers add up in it."""
    distance = Distance()
    for case in cases:
        distance.add(case, answer_of(model, case))
    return sum((figure.value or 0) ** 2 for figure in distance.relative_errors())


def _own(figure: Figure) -> Forecast:
    """A metric of the user's has no known best value, so only how near it is to its limit can be told."""
    limit = figure.at_most if figure.at_least is None else figure.at_least
    gap = abs((figure.value or 0) - (limit or 0)) / (abs(limit or 0) or 1)
    return Forecast(figure, 1 / (1 + gap) if figure.passed else 1 + gap)


def _weigh(figure: Figure, ideal: float, loss: float) -> Forecast:
    allowed = ideal - figure.at_least if figure.at_least is not None else (figure.at_most or 0) - ideal
    return Forecast(figure, max(loss, 0) / allowed if allowed > 0 else math.inf if loss > allowed else 0)


def _magnified(expected: Tensors, actual: Tensors, factor: int) -> Tensors:
    if factor in (0, 1):
        return actual if factor else expected
    answer = dict(actual)
    for name, theirs in expected.items():
        if theirs.dtype.kind == "f":
            error = np.subtract(
                actual[name], theirs, where=~masked_positions(theirs), out=np.zeros_like(theirs)
            )
            answer[name] = theirs + factor * error
    return answer
