"""Trying plans: each is built once, and timed or scored only if the search asks."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxship.core import clock, progress
from onnxship.core.errors import tolerated
from onnxship.core.graph_files import weight_bytes
from onnxship.core.tensors import Model, Models
from onnxship.gate.budget import Budget
from onnxship.gate.cases import TIMED, Case, Cases, read_case, split_tuning
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.pipeline import Pipeline
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.record import QuantizeSettings
from onnxship.quantize.search.forecast import Forecast, forecast, squared_error
from onnxship.quantize.search.stopwatch import Stopwatch

# The time, the error and the forecast of a plan that does not run.
NEVER, RUINOUS, UNUSABLE = 1e6, 1e9, Forecast(math.inf, math.inf)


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
        """The share of the budget, with the margin for chance."""
        return (self.forecast or UNUSABLE).most

    @property
    def error(self) -> float:
        return (self.forecast or UNUSABLE).error

    @property
    def risk(self) -> float:
        """How many budgets it may need, and at least one. Nothing speaks against it until it is scored."""
        return max(self.used, 1) if self.forecast else 1

    @property
    def cost(self) -> float:
        """Its time, weighted by its risk: one that may need two budgets counts as a fifth slower."""
        return (self.seconds or NEVER) * self.risk**0.25


class Trials:
    """Every candidate is scored on the same cases, none of which it was calibrated on."""

    def __init__(
        self, quantizer: Quantizer, graph: SearchedGraph, budget: Budget, settings: QuantizeSettings
    ) -> None:
        self.quantizer, self.graph, self.cases, self._budget = quantizer, graph, graph.cases, budget
        self._runner, self._limit = settings.first_runner, settings.search_seconds
        self._started = time.monotonic(), clock.processor_seconds()
        self.rows = split_tuning(self.cases.paths("tuning"))[1]
        self.held_out = len(self.cases.paths("held-out"))
        self.attempts: list[Attempt] = []
        timed = [read_case(path).inputs for path in self.cases.paths(*TIMED)]
        self._stopwatch = Stopwatch(
            timed, self._runner.work_seconds, self.check_time, self._runner.comparing_seconds
        )
        quantizer.check_time = self.check_time

    @property
    def seconds(self) -> float:
        """The time since the start, or the processor's if that is less, as it is on a busy machine."""
        return min(time.monotonic() - self._started[0], clock.processor_seconds() - self._started[1])

    def check_time(self) -> None:
        if self.seconds >= self._limit:
            raise OutOfTime

    def finish(self) -> None:
        """Lift the time limit, and close the file that others were timed against. It may hold a browser."""
        self.quantizer.check_time = lambda: None
        del self._stopwatch

    def report(self, doing: str) -> None:
        self.check_time()
        estimate = f"at most {progress.time_left(self._limit - self.seconds)}"
        progress.report(f"{self._budget.variant}, {doing}", self.seconds / self._limit, estimate)

    def attempt(self, plan: Plan) -> Attempt:
        if known := next((attempt for attempt in self.attempts if attempt.plan == plan), None):
            return known
        self.report(f"trying {plan.title}")
        self.attempts.append(attempt := Attempt(plan, plan.title, self.quantizer.float_bytes))
        with _ruled_out_on_failure(attempt):
            attempt.size = weight_bytes(self.quantizer.build(plan))
        return attempt

    def untried(self, plan: Plan) -> Attempt:
        """An attempt that takes no rows and no more time than writing it."""
        self.quantizer.stop_calibrating()
        self.attempts.append(Attempt(plan, f"{plan.name}, untried", weight_bytes(self.quantizer.build(plan))))
        return self.attempts[-1]

    def timed(self, attempt: Attempt) -> float:
        if attempt.seconds is None:
            with _ruled_out_on_failure(attempt):
                model = self._runner.open_for_comparing(self._saved(attempt.plan))
                attempt.seconds = self._stopwatch.time(
                    self.graph.pipeline.timed_alone(self.graph.name, model)
                )
        return attempt.seconds or NEVER

    def scored(self, attempt: Attempt) -> Forecast:
        if attempt.forecast is None:
            graph = self.graph
            cases = self._read([*self.rows, *self.cases.paths("tuning-batch", "tuning-long", "tuning-probe")])
            with _ruled_out_on_failure(attempt):
                model = graph.answering(self._runner.scorer.open(self._saved(attempt.plan)))
                told = forecast(model, cases, graph.measure, self._budget, self.held_out)
                share = graph.pipeline.budget_share(graph.name)
                attempt.forecast = replace(told, least=told.least / share, most=told.most / share)
        return attempt.forecast or UNUSABLE

    def error(self, plan: Plan, cases: Sequence[Path]) -> float:
        with tolerated("Measuring a block's sensitivity", but=(OutOfTime,)):
            model = self._runner.scorer.open(self._saved(plan), brief=True)
            return squared_error(self.graph.answering(model), self._read(cases))
        return RUINOUS

    def _read(self, paths: Sequence[Path]) -> Iterator[Case]:
        for path in paths:
            self.check_time()
            yield read_case(path)

    def _saved(self, plan: Plan) -> Path:
        self.check_time()
        ir.save(self.quantizer.build(plan), path := self.quantizer.folder / "trial.onnx")
        return path


@contextmanager
def _ruled_out_on_failure(attempt: Attempt) -> Iterator[None]:
    """A plan that cannot be built or run costs only itself."""
    with tolerated(f"The candidate '{attempt.name}'", but=(OutOfTime,)) as outcome:
        yield
    if outcome.error:
        attempt.seconds, attempt.forecast = NEVER, UNUSABLE
