"""Timing candidates against each other, so that other work on the machine does not change their order."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median, stdev

from onnxship.core.tensors import Model, Tensors
from onnxship.runtimes.runner import Runner

FEWEST_ROUNDS, MOST_ROUNDS = 3, 21
# Rounds stop once the ratio's standard error is below this.
PRECISION = 0.007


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
            self._first = model
            return 1.0
        return math.exp(fmean(self._log_ratio(model, self._first, inputs) for inputs in self._inputs))

    def _log_ratio(self, model: Model, unit: Model, inputs: Tensors) -> float:
        ratios: list[float] = []
        self._seconds(model, inputs)  # The first run allocates its memory.
        started = self._clock()
        while len(ratios) < FEWEST_ROUNDS or not (
            len(ratios) == MOST_ROUNDS
            or self._clock() - started > self._enough_seconds
            or stdev(ratios) < PRECISION * math.sqrt(len(ratios))
        ):
            ratios.append(math.log(self._seconds(model, inputs) / self._seconds(unit, inputs)))
        return median(ratios)

    def _seconds(self, model: Model, inputs: Tensors) -> float:
        self._between_runs()
        started = self._clock()
        model(inputs)
        return self._clock() - started
