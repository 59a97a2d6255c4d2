"""Trying plans: each is built once, and timed or scored only if the search asks."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

import onnx_ir as ir

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.graph_files import weight_bytes
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.gate.budget import Budget
from onnxship.gate.cases import TIMED, Case, Cases, read_case
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.pipeline import Pipeline
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.record import QuantizeSettings
from onnxship.quantize.search.forecast import Forecast, forecast, squared_error

FEWEST_ROUNDS, MOST_ROUNDS, ENOUGH_SECONDS = 3, 15, 0.4
# The time, the error and the forecast of a plan that does not run.
NEVER, RUINOUS, UNUSABLE = 1e6, 1e9, Forecast(None, math.inf)


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class SearchedGraph:
    """One graph of a pipeline. The others stay as they are while its candidates change."""

    name: str
    pipeline: Pipeline
    cases: Cases
    others: Models

    @property
    def measure(self) -> Measure:
        return self.pipeline.measures[self.name]

    def answering(self, candidate: Model) -> Model:
        return self.pipeline.answering(self.name, candidate, self.others)

    def timed(self, candidate: Model) -> Model:
        return self.pipeline.timed_alone(self.name, candidate)


@dataclass
class Attempt:
    plan: Plan
    name: str
    size: int
    seconds: float | None = None
    """In units of the time of the first attempt that was timed."""
    forecast: Forecast | None = None

    @property
    def used(self) -> float:
        return self.forecast.used if self.forecast else math.inf


class Trials:
    def __init__(
        self, quantizer: Quantizer, graph: SearchedGraph, budget: Budget, settings: QuantizeSettings
    ) -> None:
        self.quantizer, self.graph, self.cases, self._budget = quantizer, graph, graph.cases, budget
        self._settings, self.started = settings, time.monotonic()
        self.attempts: list[Attempt] = []
        self._timed = [read_case(path).inputs for path in self.cases.paths(*TIMED)]
        self._baseline: Model | None = None
        self._last: tuple[Plan, Model] | None = None
        quantizer.check_time = self.check_time

    @property
    def seconds_left(self) -> float:
        return self._settings.search_seconds - (time.monotonic() - self.started)

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise OutOfTime

    def report(self, doing: str) -> None:
        self.check_time()
        progress.report(
            f"{self._budget.variant}, {doing}", 1 - self.seconds_left / self._settings.search_seconds
        )

    def attempt(self, plan: Plan) -> Attempt:
        if known := next((attempt for attempt in self.attempts if attempt.plan == plan), None):
            return known
        self.report(f"trying {plan.title}")
        self.attempts.append(attempt := Attempt(plan, plan.title, self.quantizer.float_bytes))
        with _ruled_out_on_failure(attempt):
            attempt.size = weight_bytes(self.quantizer.build(plan))
        return attempt

    def last_resort(self, plan: Plan) -> Attempt:
        """An attempt that takes no rows and no more time than writing it."""
        self.quantizer.stop_calibrating()
        self.attempts.append(Attempt(plan, f"{plan.name}, untried", weight_bytes(self.quantizer.build(plan))))
        return self.attempts[-1]

    def timed(self, attempt: Attempt) -> float:
        """Run in turn with the first attempt that was timed, so that a busy machine slows both alike."""
        if attempt.seconds is None:
            with _ruled_out_on_failure(attempt):
                session = self._session(attempt.plan)
                baseline = self._baseline or session
                attempt.seconds = (
                    self._relative_time(*map(self.graph.timed, (session, baseline)))
                    if self._baseline
                    else 1.0
                )
                self._baseline = baseline
        return attempt.seconds or NEVER

    def scored(self, attempt: Attempt, most_rows: int | None = None) -> Forecast:
        if attempt.forecast is None:
            with _ruled_out_on_failure(attempt):
                attempt.forecast = self._forecast(attempt.plan, self.cases.paths("tuning")[::-1][:most_rows])
        return attempt.forecast or UNUSABLE

    def error(self, plan: Plan, rows: Sequence[Path]) -> float:
        with tolerated("Measuring a block's sensitivity", but=(OutOfTime,)):
            return squared_error(self.graph.answering(self._load(plan, brief=True)), self._read(rows))
        return RUINOUS

    def _forecast(self, plan: Plan, tuning: list[Path]) -> Forecast:
        """GPTQ flatters its calibration rows, so it must also fit on the others alone."""
        model, held_out = self.graph.answering(self._session(plan)), len(self.cases.paths("held-out"))

        def on(paths: list[Path]) -> Forecast:
            rows = self._read(paths + self.cases.paths("tuning-probe"))
            told = forecast(model, rows, self.graph.measure, self._budget, held_out)
            return replace(told, used=told.used / self.graph.pipeline.budget_share(self.graph.name))

        unseen = [path for path in tuning if path not in self.quantizer.rows]
        if not (plan.gptq and 0 < len(unseen) < len(tuning)):
            return on(tuning)
        apart = on(unseen)
        return max(apart, on(tuning), key=lambda told: told.used) if apart.fits else apart

    def _read(self, paths: Sequence[Path]) -> Iterator[Case]:
        for path in paths:
            self.check_time()
            yield read_case(path)

    def _session(self, plan: Plan) -> Model:
        if self._last is None or self._last[0] != plan:
            self._last = None
            self._last = plan, self._load(plan)
        return self._last[1]

    def _load(self, plan: Plan, *, brief: bool = False) -> Model:
        self.check_time()
        ir.save(self.quantizer.build(plan), path := self.quantizer.folder / "trial.onnx")
        return self._settings.runners[0].open(path, brief=brief)

    def _relative_time(self, ours: Model, baseline: Model) -> float:
        """The median of neighbouring runs' ratios, which holds still while the machine's pace swings."""
        medians = []
        for inputs in self._timed:
            ratios: list[float] = []
            started = time.monotonic()
            while len(ratios) < FEWEST_ROUNDS or (
                len(ratios) < MOST_ROUNDS and time.monotonic() - started < ENOUGH_SECONDS
            ):
                ratios.append(self._seconds(ours, inputs) / self._seconds(baseline, inputs))
            medians.append(median(ratios))
        return geometric_mean(medians)

    def _seconds(self, model: Model, inputs: Tensors) -> float:
        self.check_time()
        started = time.perf_counter()
        model(inputs)
        return time.perf_counter() - started


@contextmanager
def _ruled_out_on_failure(attempt: Attempt) -> Iterator[None]:
    """A plan that cannot be built or run costs only itself."""
    with tolerated(f"The candidate '{attempt.name}'", but=(OutOfTime,)) as outcome:
        yield
    if outcome.error:
        attempt.seconds, attempt.forecast = NEVER, UNUSABLE
