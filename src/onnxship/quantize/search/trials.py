"""Trying plans. One is built, timed or scored only if the search asks and the store lacks the answer."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from onnxship.core import clock, progress
from onnxship.core.errors import tolerated
from onnxship.core.tensors import Model, Models
from onnxship.gate.budget import Budget
from onnxship.gate.cases import TIMED, Case, read_case
from onnxship.gate.judge import answer_of
from onnxship.pipelines.pipeline import Pipeline
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.search.forecast import Forecast, Loss, Tally, forecast
from onnxship.quantize.search.stopwatch import Stopwatch
from onnxship.quantize.workbench import Workbench

T = TypeVar("T")
# The first look at a candidate takes a third of the rows, and at least this many.
FEWEST_ROWS = 4
UNUSABLE = Forecast(math.inf, math.inf)


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class SearchedGraph:
    """One graph of a pipeline. The others stay as they are while its candidates change."""

    name: str
    pipeline: Pipeline
    open_pipeline: Callable[[], Pipeline]
    others: Models
    behind: Sequence[str] = ()
    """The digests of the files that were chosen for the graphs before it."""
    passes: Sequence[str] = ()
    """The exact passes that apply to it."""
    learned_scales: bool = False


@dataclass(eq=False)
class Attempt:
    plan: Plan
    size: int
    seconds: float = math.inf
    """In units of the time of the first attempt that was timed. Infinite if it was not, or does not run."""
    losses: list[Loss] = field(default_factory=list)
    looks: int = 0
    """How many parts of the cases were scored. A clear miss has fewer than the others."""
    forecast: Forecast = UNUSABLE

    @property
    def may_pass(self) -> bool:
        return self.forecast.least <= 1

    @property
    def is_safe(self) -> bool:
        return self.forecast.most <= 1


class Trials:
    """Candidates are scored on tuning rows that calibrated none, and timed on the benchmark's inputs."""

    def __init__(self, bench: Workbench, graph: SearchedGraph, variant: str) -> None:
        self.bench, self.graph, self.variant = bench, graph, variant
        self._budget = Budget(graph.pipeline.measures[graph.name].limits, bench.settings.budget, variant)
        self._runner, self._limit = bench.settings.first_runner, bench.settings.search_seconds
        self._started = time.monotonic(), clock.processor_seconds()
        self.passes = tuple(graph.passes)
        """The exact passes that every plan gets."""
        self.attempts: list[Attempt] = []
        self._unit: Plan | None = None
        self._stopwatch: Stopwatch | None = None
        bench.check_time = self.check_time

    @property
    def seconds(self) -> float:
        """The time since the start, or the processor's if that is less, as it is on a busy machine."""
        return min(time.monotonic() - self._started[0], clock.processor_seconds() - self._started[1])

    def check_time(self) -> None:
        if self.seconds >= self._limit:
            raise OutOfTime

    def finish(self) -> None:
        """Lift the time limit, and close the file that others were timed against. It may hold a browser."""
        if self.seconds >= self._limit and not self.attempts:
            self.bench.stop_calibrating()
        self._limit, self._stopwatch = math.inf, None

    def report(self, doing: str) -> None:
        self.check_time()
        if self._limit < math.inf:
            estimate = f"at most {progress.time_left(self._limit - self.seconds)}"
            progress.report(f"{self.variant}, {doing}", self.seconds / self._limit, estimate)

    def measured(self, what: str, plan: Plan, inputs: object, measure: Callable[[], T]) -> T | None:
        """`measure()`, kept in the store. A plan that cannot be built or run gives None, and no fault."""

        def tolerantly() -> T | None:
            with tolerated(f"Measuring the {what} of '{plan.title}'", but=(OutOfTime,)):
                return measure()
            return None

        runtime = self.bench.settings.model_dump(include={"machine", "runtimes"})
        return self.bench.remembered([what, plan, inputs, runtime], tolerantly)

    def attempt(self, plan: Plan, passes: tuple[str, ...] | None = None) -> Attempt:
        plan = replace(plan, passes=self.passes if passes is None else passes)

        def size() -> int:
            from onnxship.core.graph_files import weight_bytes

            return weight_bytes(self.bench.quantizer.build(plan))

        if known := next((attempt for attempt in self.attempts if attempt.plan == plan), None):
            return known
        self.report(f"trying {plan.title}")
        self.attempts.append(Attempt(plan, self.measured("size", plan, None, size) or 0))
        return self.attempts[-1]

    def timed(self, attempt: Attempt) -> float:
        """The rounding does not change a file's speed, so one timing serves with and without GPTQ."""
        plan, unit, runner = attempt.plan, self._unit or attempt.plan, self._runner

        def opened(plan: Plan) -> Model:
            model = runner.open_for_comparing(self._saved(plan))
            return self.graph.open_pipeline().timed_alone(self.graph.name, model)

        def seconds() -> float:
            if self._stopwatch is None:
                inputs = [case.inputs for case in self.read(self.bench.cases.paths(*TIMED))]
                self._stopwatch = Stopwatch(
                    opened(unit), inputs, runner.work_seconds, self.check_time, runner.comparing_seconds
                )
            return 1.0 if plan == unit else self._stopwatch.time(opened(plan))

        attempt.seconds = self.measured("time", replace(plan, gptq=False), unit, seconds) or math.inf
        if attempt.seconds < math.inf:
            self._unit = unit
        return attempt.seconds

    def scored(self, plan: Plan) -> Attempt:
        """Scoring stops once the candidate would miss even if the remaining cases had no error."""
        attempt, graph, cases = self.attempt(plan), self.graph, self.bench.cases
        model = cache(partial(self.answering, attempt.plan))
        tally = cache(lambda: Tally(graph.open_pipeline().measures[graph.name], len(cases.paths("held-out"))))

        def losses_on(paths: list[Path]) -> list[Loss]:
            for case in self.read(paths[tally().cases :]):
                tally().add(case, answer_of(model(), case))
            return list(tally().losses())

        for looks, paths in enumerate(self._looks(), start=1):
            losses = self.measured(
                "losses", attempt.plan, [len(paths), graph.behind], partial(losses_on, paths)
            )
            if losses is None:
                attempt.looks, attempt.forecast = 0, UNUSABLE
                break
            attempt.losses, attempt.looks = losses, looks
            attempt.forecast = forecast(losses, self._budget, graph.pipeline.budget_share(graph.name))
            if attempt.forecast.least * min(len(paths) / len(self.bench.scoring_rows), 1) > 1:
                break
        return attempt

    def answering(self, plan: Plan, *, brief: bool = False) -> Model:
        model = self._runner.scorer.open(self._saved(plan), brief=brief)
        return self.graph.open_pipeline().answering(self.graph.name, model, self.graph.others)

    def read(self, paths: Sequence[Path]) -> Iterator[Case]:
        for path in paths:
            self.check_time()
            yield read_case(path)

    def _looks(self) -> Iterator[list[Path]]:
        """Ever more of the cases: some rows, all rows, the made-up inputs, and last the slow batches."""
        rows, paths = list(self.bench.scoring_rows), self.bench.cases.paths
        few = max(len(rows) // 3, FEWEST_ROWS)
        parts = rows[:few], rows[few:], paths("tuning-long", "tuning-probe"), paths("tuning-batch")
        return accumulate(filter(None, parts))

    def _saved(self, plan: Plan) -> Path:
        import onnx_ir as ir

        self.check_time()
        ir.save(self.bench.quantizer.build(plan), path := self.bench.quantizer.folder / "trial.onnx")
        return path
