"""What the gate will say of a candidate, told from the tuning rows.

A rate of changed answers is coarse on few rows: it is often zero, and then says nothing. But it grows in
step with the error. So the error is also applied reversed and magnified, and the changes that this causes
are scaled back. That makes any measure smooth, with several times as many events.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Model, Tensors
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case
from onnxship.gate.distance import Distance, masked_positions
from onnxship.gate.judge import answer_of
from onnxship.gate.measures.base import Measure
from onnxship.gate.observations import Observations

MAGNIFICATIONS = (1, -1, 2, -2, 4, -4)
AS_IF_MORE_ROWS = 6
# One-sided, about nine chances in ten that the held-out rows agree.
DEVIATIONS = 1.3
DEVIATIONS_IN_AN_INTERVAL = 3.92
MARGIN_OF_A_MEAN, MARGIN_OF_A_WORST = 1.15, 1.5


@dataclass(frozen=True)
class Forecast:
    """The share of the budget that a candidate takes, as a range that allows for chance."""

    least: float
    most: float
    figure: Figure | None = None
    """The check that is closest to its limit."""
    error: float = math.inf
    """The outputs' squared error on the rows. It tells two candidates apart where a rate is mostly chance."""

    @property
    def may_pass(self) -> bool:
        return self.least <= 1


def forecast(
    model: Model, cases: Iterable[Case], measure: Measure, budget: Budget, held_out: int
) -> Forecast:
    """`held_out` is the number of rows that the gate will have."""
    cases = iter(cases)
    first, made_up = next(cases), measure.for_made_up_answers()
    counted = any(limit.counted for limit in measure.limits.values())
    factors = MAGNIFICATIONS if counted and first.expected[made_up.output].dtype.kind == "f" else (1,)
    observations = {factor: Observations(measure if factor == 1 else made_up) for factor in (0, *factors)}
    distance, rows = Distance(), 0
    for case in chain([first], cases):
        actual = distance.add(case, answer_of(model, case))
        rows += case.header.group == "tuning"
        for factor, seen in observations.items():
            seen.add(case, _magnified(case.expected, actual, factor))
    figures = {
        factor: {(it.feeding, place): it for place, it in enumerate(budget.checks(seen.figures()))}
        for factor, seen in observations.items()
    }

    forecasts = [
        _weigh(budget.bind(figure), 0, figure.value or 0, MARGIN_OF_A_WORST * (figure.value or 0))
        for figure in distance.relative_errors()
    ]
    for key, measured in figures[1].items():
        if not measured.is_check or measured.value is None:
            continue
        if key not in figures[0]:
            forecasts.append(_of_own_metric(measured))
        elif figures[0][key].value is None:
            continue  # PyTorch's own answers hold nothing to count, such as boxes.
        elif measure.limits[measured.name].counted:
            magnified = {factor: figures[factor][key] for factor in factors}
            forecasts.append(_of_rate(figures[0][key], magnified, rows / held_out))
        else:
            forecasts.append(_of_amount(figures[0][key], measured, rows / held_out))
    tightest = max(forecasts, key=lambda it: it.most, default=Forecast(0, 0))
    least = max((it.least for it in forecasts), default=0)
    error = sum((it.value or 0) ** 2 for it in distance.relative_errors() if it.group != "tuning-probe")
    return replace(tightest, least=least, error=error)


def squared_error(model: Model, cases: Iterable[Case]) -> float:
    """Relative, and summed over the outputs. The errors of separate layers add up in it."""
    distance = Distance()
    for case in cases:
        distance.add(case, answer_of(model, case))
    return sum((figure.value or 0) ** 2 for figure in distance.relative_errors())


def _of_rate(ideal: Figure, magnified: dict[int, Figure], share_of_rows: float) -> Forecast:
    """`ideal` is the figure of PyTorch's own answers. On a handful of rows, chance at most doubles a rate."""
    best = ideal.value or 0
    changes = [abs((figure.value or 0) - best) for figure in magnified.values()]
    loss = sum(changes) / sum(map(abs, magnified))
    variance = loss / ideal.count
    own_variance = variance / min(len(magnified), AS_IF_MORE_ROWS)
    least = loss - min(DEVIATIONS * math.sqrt(own_variance), loss / 2)
    most = loss + min(DEVIATIONS * math.sqrt(own_variance + variance * share_of_rows), loss)
    expected = ideal.model_copy(update={"value": abs(best - loss), "interval": None})
    return _weigh(expected, best, least, most)


def _of_amount(ideal: Figure, measured: Figure, share_of_rows: float) -> Forecast:
    best = ideal.value or 0
    loss = ((measured.value or 0) - best) * (1 if measured.at_least is None else -1)
    is_extreme = measured.name in ("worst_cosine", "batch_drift", "overturned_lead")
    most = loss * (MARGIN_OF_A_WORST if is_extreme else MARGIN_OF_A_MEAN)
    if measured.interval:
        deviation = (measured.interval[1] - measured.interval[0]) / DEVIATIONS_IN_AN_INTERVAL
        most = max(most, loss + min(DEVIATIONS * deviation * math.sqrt(1 + share_of_rows), loss))
    return _weigh(measured.model_copy(update={"interval": None}), best, loss, most)


def _of_own_metric(figure: Figure) -> Forecast:
    """A metric of the user's has no known best value, so only how near it is to its limit can be told."""
    gap = abs((figure.value or 0) - (figure.limit or 0)) / (abs(figure.limit or 0) or 1)
    used = 1 / (1 + gap) if figure.passed else 1 + gap
    return Forecast(used, used, figure)


def _weigh(figure: Figure, ideal: float, least: float, most: float) -> Forecast:
    allowed = ideal - figure.at_least if figure.at_least is not None else (figure.at_most or 0) - ideal

    def share(loss: float) -> float:
        return max(loss, 0) / allowed if allowed > 0 else math.inf if loss > allowed else 0

    return Forecast(share(least), share(most), figure)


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
