"""Timing candidates against each other, so that other work on the machine does not change their order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from onnxship.core.tensors import Model, Tensors

FEWEST_ROUNDS, MOST_ROUNDS = 3, 11
# Rounds stop once the standard error of the ratio's logarithm is below this, or below this share of itself.
PRECISION, RELATIVE_PRECISION = 0.007, 0.15
# Two runs are enough for a model that takes this many times as long as the unit.
FAR_SLOWER = 1.5


@dataclass
class Stopwatch:
    """Each model runs in turn with `unit`, in whose time its own is given."""

    unit: Model
    inputs: Sequence[Tensors]
    clock: Callable[[], float]
    between_runs: Callable[[], None]
    enough_seconds: float

    def __post_init__(self) -> None:
        for inputs in self.inputs:  # A model that cannot run must not become the unit.
            self._seconds(self.unit, inputs)

    def time(self, model: Model) -> float:
        return math.exp(fmean(self._log_ratio(model, inputs) for inputs in self.inputs))

    def _log_ratio(self, model: Model, inputs: Tensors) -> float:
        warm_up = self._seconds(model, inputs)  # The first run allocates its memory.
        started = self.clock()
        own, other = self._seconds(model, inputs), self._seconds(self.unit, inputs)
        if (least := min(warm_up, own)) > FAR_SLOWER * other:
            # Other work can only add time, so the shorter of two runs stands for each.
            return math.log(least / min(other, self._seconds(self.unit, inputs)))
        ratios = [math.log(own / other)]
        while len(ratios) < FEWEST_ROUNDS or not (
            len(ratios) == MOST_ROUNDS
            or self.clock() - started > self.enough_seconds
            or stdev(ratios) < max(PRECISION, RELATIVE_PRECISION * abs(median(ratios))) * len(ratios) ** 0.5
        ):
            ratios.append(math.log(self._seconds(model, inputs) / self._seconds(self.unit, inputs)))
        return median(ratios)

    def _seconds(self, model: Model, inputs: Tensors) -> float:
        self.between_runs()
        started = self.clock()
        model(inputs)
        return self.clock() - started
