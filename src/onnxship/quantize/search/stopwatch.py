"""Timing candidates against each other, so that other work on the machine does not change their order."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median, stdev

from onnxship.core.tensors import Model, Tensors
from onnxship.runtimes.runner import Runner

FEWEST_ROUNDS, MOST_ROUNDS = 3, 21
# Rounds stop once the standard error of the ratio's logarithm is below this, or below this share of itself.
PRECISION, RELATIVE_PRECISION = 0.007, 0.07
# Two runs are enough for a model that takes this many times as long as the first.
FAR_SLOWER = 1.5


class Stopwatch:
    """Each model runs in turn with the first that was timed, whose time is the unit."""

    def __init__(
        self,
        inputs: Sequence[Tensors],
        clock: Callable[[], float],
        between_runs: Callable[[], None],
        enough_seconds: float = Runner.comparing_seconds,
    ) -> None:
        self._enough_seconds = enough_seconds
        self._inputs, self._clock, self._between_runs = inputs, clock, between_runs
        self._first: Model | None = None

    def time(self, model: Model) -> float:
        if self._first is None:
            for inputs in self._inputs:  # A model that cannot run must not become the unit.
                self._seconds(model, inputs)
            self._first = model
            return 1.0
        return math.exp(fmean(self._log_ratio(model, self._first, inputs) for inputs in self._inputs))

    def _log_ratio(self, model: Model, unit: Model, inputs: Tensors) -> float:
        warm_up = self._seconds(model, inputs)  # The first run allocates its memory.
        started = self._clock()
        own, other = self._seconds(model, inputs), self._seconds(unit, inputs)
        if (least := min(warm_up, own)) > FAR_SLOWER * other:
            # Other work can only add time, so the shorter of two runs stands for each.
            return math.log(least / min(other, self._seconds(unit, inputs)))
        ratios = [math.log(own / other)]
        while len(ratios) < FEWEST_ROUNDS or not (
            len(ratios) == MOST_ROUNDS
            or self._clock() - started > self._enough_seconds
            or stdev(ratios) < max(PRECISION, RELATIVE_PRECISION * abs(median(ratios))) * len(ratios) ** 0.5
        ):
            ratios.append(math.log(self._seconds(model, inputs) / self._seconds(unit, inputs)))
        return median(ratios)

    def _seconds(self, model: Model, inputs: Tensors) -> float:
        self._between_runs()
        started = self._clock()
        model(inputs)
        return self._clock() - started
