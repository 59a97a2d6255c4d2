"""The search's score: the share of the budget that a candidate will use at the gate, told from tuning rows.

`Tally` measures each figure's loss, and knows no budget. `forecast` then lays a budget over those losses.

A rate of changed answers is coarse on few rows: it is often zero, and then says nothing. But it grows in
step with the error. So the error is also applied reversed and magnified, and the changes that this causes
are scaled back. That makes any measure smooth, with several times as many events.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case
from onnxship.gate.distance import Distance, masked_positions
from onnxship.gate.judge import Observations
from onnxship.gate.measures.base import Measure

MAGNIFICATIONS = (1, -1, 2, -2, 4, -4)
# One-sided, about nine chances in ten that the held-out rows agree.
DEVIATIONS = 1.3
MARGIN_OF_A_MEAN, MARGIN_OF_A_WORST = 1.15, 1.5


@dataclass(frozen=True)
class Loss:
    """How far a figure will be from `ideal` on the held-out rows, as a range that allows for chance."""

    figure: Figure
    ideal: float | None = None
    """The figure of PyTorch's own answers. A metric of the user's has none."""
    least: float = 0
    most: float = 0


@dataclass(frozen=True)
class Forecast:
    """The share of the budget that a candidate takes, as a range that allows for chance."""

    least: float
    most: float
    figure: Figure | None = None
    """The check that is closest to its limit."""
    main: Figure | None = None
    """The task's main check, such as agreement."""


class Tally:
    """Takes a candidate's answers case by case. `held_out` is the number of rows that the gate will have."""

    def __init__(self, measure: Measure, held_out: int) -> None:
        self._measure, self._made_up, self._held_out = measure, measure.for_made_up_answers(), held_out
        self._distance = Distance()
        self._observations = {0: Observations(self._made_up), 1: Observations(measure)}
        self.cases = self._rows = 0

    def add(self, case: Case, answer: Tensors) -> None:
        counted = any(limit.counted for limit in self._measure.limits.values())
        if not self.cases and counted and case.expected[self._made_up.output].dtype.kind == "f":
            self._observations |= {factor: Observations(self._made_up) for factor in MAGNIFICATIONS[1:]}
        actual = self._distance.add(case, answer)
        for factor, seen in self._observations.items():
            seen.add(case, _magnified(case.expected, actual, factor))
        self.cases += 1
        self._rows += case.header.group == "tuning"

    def losses(self) -> Iterator[Loss]:
        for figure in self._distance.relative_errors():
            yield Loss(figure, 0, figure.value or 0, MARGIN_OF_A_WORST * (figure.value or 0))
        figures = {factor: _by_place(seen.figures()) for factor, seen in self._observations.items()}
        ideals, share_of_rows = figures.pop(0), self._rows / self._held_out
        for place, measured in figures[1].items():
            limit, ideal = self._measure.limits.get(measured.name), ideals.get(place)
            # Without an ideal value, PyTorch's own answers hold nothing to count, such as boxes.
            if limit is None or measured.value is None or (ideal and ideal.value is None):
                continue
            if ideal is None:
                yield Loss(measured)
            elif limit.counted:
                yield _of_rate(ideal, {factor: own[place] for factor, own in figures.items()}, share_of_rows)
            else:
                yield _of_amount(ideal.value or 0, measured, share_of_rows, floor=limit.floor)


def forecast(losses: Sequence[Loss], budget: Budget, own_share: float = 1) -> Forecast:
    """The tightest of the budget's checks, for a graph that may use `own_share` of it."""
    checks = [(check, loss) for loss in losses for check in budget.checks([loss.figure]) if check.is_check]
    weighed = [_weigh(check, loss) for check, loss in checks] or [Forecast(0, 0)]
    tightest = max(weighed, key=lambda it: it.most)
    least, main = max(it.least for it in weighed), next((it for it, _ in checks if not it.group), None)
    return Forecast(least / own_share, tightest.most / own_share, tightest.figure, main)


def _weigh(check: Figure, loss: Loss) -> Forecast:
    limit = check.limit or 0
    if loss.ideal is None:  # Only how near it is to its limit can be told.
        gap = abs((check.value or 0) - limit) / (abs(limit) or 1)
        used = 1 / (1 + gap) if check.passed else 1 + gap
        return Forecast(used, used, check)
    allowed = limit - loss.ideal if check.at_least is None else loss.ideal - limit

    def share(lost: float) -> float:
        return max(lost, 0) / allowed if allowed > 0 else math.inf if lost > allowed else 0

    return Forecast(share(loss.least), share(loss.most), check)


def _of_rate(ideal: Figure, magnified: dict[int, Figure], share_of_rows: float) -> Loss:
    """Each magnification counts as more rows. On a handful of them, chance at most doubles a rate."""
    best = ideal.value or 0
    loss = sum(abs((figure.value or 0) - best) for figure in magnified.values()) / sum(map(abs, magnified))
    variance = loss / ideal.count
    own_variance = variance / len(magnified)
    least = loss - min(DEVIATIONS * math.sqrt(own_variance), loss / 2)
    most = loss + min(DEVIATIONS * math.sqrt(own_variance + variance * share_of_rows), loss)
    return Loss(ideal.model_copy(update={"value": abs(best - loss), "interval": None}), best, least, most)


def _of_amount(best: float, measured: Figure, share_of_rows: float, *, floor: bool) -> Loss:
    loss = ((measured.value or 0) - best) * (-1 if floor else 1)
    is_extreme = measured.name in ("worst_cosine", "batch_drift", "overturned_lead")
    most = loss * (MARGIN_OF_A_WORST if is_extreme else MARGIN_OF_A_MEAN)
    if measured.interval:
        deviation = (measured.interval[1] - measured.interval[0]) / (2 * 1.96)  # It is a 95% interval.
        most = max(most, loss + min(DEVIATIONS * deviation * math.sqrt(1 + share_of_rows), loss))
    return Loss(measured.model_copy(update={"interval": None}), best, loss, most)


def _by_place(figures: list[Figure]) -> dict[tuple[str, int], Figure]:
    feedings = groupby(figures, lambda figure: figure.feeding)
    return {(feeding, place): figure for feeding, own in feedings for place, figure in enumerate(own)}


def _magnified(expected: Tensors, actual: Tensors, factor: int) -> Tensors:
    if factor in (0, 1):
        return actual if factor else expected
    answer = dict(actual)
    for name, theirs in expected.items():
        if theirs.dtype.kind == "f":
            unmasked = ~masked_positions(theirs)
            error = np.subtract(actual[name], theirs, where=unmasked, out=np.zeros_like(theirs))
            answer[name] = theirs + factor * error
    return answer
