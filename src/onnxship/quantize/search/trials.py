"""Trying plans. One is built, timed or scored only if the search asks and the store lacks the answer."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median, stdev
from typing import TypeVar

import xxhash

from onnxship.core import clock, progress
from onnxship.core.errors import tolerated
from onnxship.core.tensors import Model, Tensors
from onnxship.core.variants import VARIANTS
from onnxship.gate.budget import Budget
from onnxship.gate.cases import HARDER, TIMED, Case, read_case
from onnxship.gate.judge import answer_of
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.record import Built
from onnxship.quantize.search.forecast import Forecast, Loss, Tally, forecast
from onnxship.quantize.workbench import Workbench

T = TypeVar("T")
# The first look at a candidate takes a third of the rows, and at least this many.
FEWEST_ROWS = 4
UNUSABLE = Forecast(math.inf, math.inf)
FEWEST_ROUNDS, MOST_ROUNDS = 3, 11
# Rounds stop once the standard error of the ratio's logarithm is below this, or below this share of itself.
PRECISION, RELATIVE_PRECISION = 0.007, 0.15
# Two runs are enough for a model that takes this many times as long as the unit.
FAR_SLOWER = 1.5


class OutOfTime(Exception):
    pass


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
    def is_likely(self) -> bool:
        return (self.forecast.least + self.forecast.most) / 2 <= 1

    @property
    def is_safe(self) -> bool:
        return self.forecast.most <= 1


class Trials:
    """Candidates are scored on tuning rows that calibrated none, and timed on the benchmark's inputs."""

    def __init__(self, bench: Workbench, variant: str, earlier: Mapping[str, Built]) -> None:
        self.bench, self.variant, self._earlier = bench, variant, earlier
        self.behind = [file.digest for file in earlier.values()]
        """What stands for the files of the graphs before this one, in the key of a score."""
        self._others = cache(self._open_other)
        self._budget = Budget(bench.pipeline.measures[bench.graph].limits, bench.settings.budget, variant)
        self._runner, self._limit = bench.settings.first_runner, bench.settings.search_seconds
        self._started = time.monotonic(), clock.processor_seconds()
        self.passes = tuple(bench.passes(variant))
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
        """Lift the time limit, and close the files that stayed open. They may hold a browser."""
        if self.seconds >= self._limit and not self.attempts:
            self.bench.stop_calibrating()
        self._limit, self._stopwatch = math.inf, None
        self._others.cache_clear()

    def report(self, doing: str) -> None:
        self.check_time()
        if self._limit < math.inf:
            progress.report(f"{self.variant}, {doing}")

    def measured(self, what: str, plan: Plan, inputs: object, measure: Callable[[], T]) -> T | None:
        """`measure()`, kept in the store. If the plan cannot be built or run, None, which is not kept."""
        runtime = self.bench.settings.model_dump(include={"machine", "runtimes"})
        with tolerated(f"Measuring the {what} of '{plan.title}'", but=(OutOfTime,)):
            return self.bench.remembered([what, plan, inputs, runtime], measure)
        return None

    def attempt(self, plan: Plan, passes: tuple[str, ...] | None = None) -> Attempt:
        plan = replace(plan, passes=self.passes if passes is None else passes)
        if known := next((attempt for attempt in self.attempts if attempt.plan == plan), None):
            return known
        self.report(f"trying {plan.title}")
        size = self.measured("size", plan, None, lambda: self.bench.quantizer_for(plan).size(plan))
        self.attempts.append(Attempt(plan, size or 0))
        return self.attempts[-1]

    def timed(self, attempt: Attempt) -> float:
        """The rounding does not change a file's speed, so one timing serves with and without GPTQ."""
        plan, unit, runner = attempt.plan, self._unit or attempt.plan, self._runner

        def opened(plan: Plan) -> Model:
            model = runner.open_for_comparing(self.bench.quantizer_for(plan).saved(plan))
            return self.bench.open_pipeline().timed_alone(self.bench.graph, model)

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

    def scored(self, plan: Plan, *, in_full: bool = False) -> Attempt:
        """Unless `in_full`, it stops once the candidate would miss even with no error on the other cases."""
        attempt, bench, held_out = self.attempt(plan), self.bench, len(self.bench.cases.paths("held-out"))
        model = cache(partial(self.answering, attempt.plan))
        tally = cache(lambda: Tally(bench.open_pipeline().measures[bench.graph], held_out))

        def losses_on(paths: list[Path]) -> list[Loss]:
            for case in self.read(paths[tally().cases :]):
                tally().add(case, answer_of(model(), case))
            return list(tally().losses())

        for looks, paths in enumerate(self._looks(), start=1):
            measure = partial(losses_on, paths)
            if (losses := self.measured("losses", attempt.plan, [len(paths), self.behind], measure)) is None:
                attempt.looks, attempt.forecast = 0, UNUSABLE
                break
            attempt.losses, attempt.looks = losses, looks
            attempt.forecast = forecast(losses, self._budget, bench.pipeline.budget_share(bench.graph))
            if not in_full and attempt.forecast.least * min(len(paths) / len(self.bench.scoring_rows), 1) > 1:
                break
        return attempt

    def answering(self, plan: Plan, *, brief: bool = False) -> Model:
        model = self._runner.scorer.open(self.bench.quantizer_for(plan).saved(plan), brief=brief)
        return self.bench.open_pipeline().answering(self.bench.graph, model, self._others)

    def read(self, paths: Sequence[Path]) -> Iterator[Case]:
        for path in paths:
            self.check_time()
            yield read_case(path)

    def _looks(self) -> Iterator[list[Path]]:
        """Ever more of the cases: some rows, all rows, the made-up inputs, and last the slow batches."""
        rows, paths = list(self.bench.scoring_rows), self.bench.cases.paths
        few = max(len(rows) // 3, FEWEST_ROWS)
        made_up = paths(*(it.tuning for it in HARDER.values()), "tuning-probe")
        parts = rows[:few], rows[few:], made_up, paths("tuning-batch")
        return accumulate(filter(None, parts))

    def _open_other(self, graph: str) -> Model:
        """A graph is tuned behind the files chosen before it, so that they fit the budget as a set."""
        made, plain = self._earlier.get(graph), self.bench.optimized.plain(graph)
        model = self._runner.scorer.open(made.folder / VARIANTS[self.variant].file(graph) if made else plain)
        return _remembering(model) if graph == self.bench.pipeline.runs_once else model


def _remembering(model: Model) -> Model:
    """All candidates are scored on the same few cases, which an encoder need answer only once."""
    answers: dict[object, Tensors] = {}

    def answer(inputs: Tensors) -> Tensors:
        key = tuple((xxhash.xxh3_128_digest(array.tobytes()), array.shape) for array in inputs.values())
        if key not in answers:
            answers[key] = model(inputs)
        return answers[key]

    return answer


@dataclass
class Stopwatch:
    """Times a model in turns with `unit`, so that other work on the machine does not change their ratio."""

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
