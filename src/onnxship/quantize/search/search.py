"""The search for one variant of one graph."""

import math
import time
from dataclasses import replace

from onnxship.core.manifest import Search, Sensitivity, Trial
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.quantize.record import QuantizeSettings
from onnxship.quantize.search import starting_plans
from onnxship.quantize.search.mixed_precision import keep_fewest_precise, rank_blocks
from onnxship.quantize.search.trials import Attempt, OutOfTime, Trials
from onnxship.runtimes.versions import EIGHT_BIT_BLOCKS

# Closer than this, two timings or sizes count as equal.
ALIKE = 1.04
# Of two candidates that fit, the one that leaves the whole budget unused may be this much slower.
WORTH_OF_THE_BUDGET = 0.03
ROWS_FOR_THE_RECORD = 24
# A candidate that uses less of the budget than this needs no more care.
ROOMY = 0.5
# Beyond a fifth of fp32's size, a 4-bit file has little over an 8-bit one.
LARGEST_Q4, ROOM_FOR_Q4 = 0.199, 0.03
LARGEST_INT8 = 0.75


class RecipeSearch:
    def __init__(self, trials: Trials, variant: str, passes: list[str], settings: QuantizeSettings) -> None:
        self._trials, self._variant, self._settings = trials, variant, settings
        self._passes = tuple(passes)
        self._pass_speedups: dict[str, float] = {}
        self._sensitivities: list[Sensitivity] = []
        self._blocks = list(trials.quantizer.blocks.values())
        self._has_rows = bool(trials.cases.paths("tuning"))
        self._whole = trials.quantizer.float_bytes
        self._allows_blocks_8 = settings.target.allows_fusion(EIGHT_BIT_BLOCKS)
        # Where reading the weights is the cost, 8-bit blocks are nearly the fastest.
        self._prefers_blocks_8 = self._allows_blocks_8 and trials.graph.pipeline.is_memory_bound(
            trials.graph.name
        )

    def run(self) -> tuple[Plan, Search]:
        trials, chosen, fp32, timed_out = self._trials, None, None, False
        try:
            {"optimized": self._float, "int8": self._int8, "q4": self._four_bit}[self._variant]()
            chosen = self._best()
            fp32 = self._complete_the_record()
        except OutOfTime:
            chosen, timed_out = chosen or self._best(timing=False), chosen is None
        trials.quantizer.check_time = lambda: None
        return chosen.plan, Search(
            seconds=round(time.monotonic() - trials.started, 1),
            timed_out=timed_out,
            trials=[_record(attempt, fp32, attempt is chosen) for attempt in self._candidates(chosen)],
            pass_speedups=self._pass_speedups,
            sensitivities=self._sensitivities,
        )

    def _float(self) -> None:
        self._trials.timed(self._trials.attempt(self._choose_passes(starting_plans.FLOAT)))

    def _int8(self) -> None:
        trials = self._trials
        first, *others = starting_plans.int8_recipes(self._blocks, calibrated=self._has_rows)
        if self._prefers_blocks_8:
            others.insert(-1, starting_plans.BLOCKWISE)
        plans = [self._choose_passes(first), *(replace(plan, passes=self._passes) for plan in others)]
        if not self._has_rows:
            trials.attempt(plans[0])
            return
        wholes = sorted(map(trials.attempt, plans), key=trials.timed)
        missed = self._score_until_fit(wholes)
        if self._best().used > (1 if missed else ROOMY):
            self._with_gptq(self._best())
        if self._best().used > 1:
            self._mix_precisions(
                self._best(), Precision.FLOAT, by_size=True, most_bytes=LARGEST_INT8 * self._whole
            )
        elif missed:
            # Of the fast recipes that miss, the one that misses by least has the fewest sensitive blocks.
            self._between(min(missed, key=lambda attempt: attempt.used * trials.timed(attempt) ** 4))

    def _between(self, fast: Attempt) -> None:
        """A slower recipe fits. Look for a plan between that one and the `fast` one, which misses."""
        trials, base = self._trials, self._with_gptq(fast)
        if base.used <= 1 or not base.plan.kinds:
            return
        self._mix_precisions(
            base, Precision.BLOCKS_8 if self._prefers_blocks_8 else Precision.WEIGHTS, by_size=False
        )
        if self._allows_blocks_8 and any(block.kind == "linear" for block in self._blocks[:-1]):
            blockwise = trials.attempt(replace(starting_plans.BLOCKWISE, passes=self._passes))
            if trials.timed(blockwise) < trials.timed(self._best()):
                trials.scored(blockwise)

    def _four_bit(self) -> None:
        trials, whole = self._trials, self._whole
        base = trials.attempt(self._choose_passes(starting_plans.FOUR_BIT))
        if self._has_rows and not trials.scored(base).fits:
            most = LARGEST_Q4 * whole if base.size < LARGEST_Q4 * whole else base.size + ROOM_FOR_Q4 * whole
            self._mix_precisions(
                base,
                Precision.BLOCKS_8 if self._allows_blocks_8 else Precision.WEIGHTS,
                by_size=True,
                most_bytes=most,
            )

    def _choose_passes(self, plan: Plan) -> Plan:
        """Keep each exact pass only if the graph is slower without it."""
        trials = self._trials
        for name in self._passes:
            kept = trials.attempt(replace(plan, passes=self._passes))
            with_it = trials.timed(kept)
            others = tuple(other for other in self._passes if other != name)
            without = trials.attempt(replace(plan, passes=others))
            self._pass_speedups[name] = round(trials.timed(without) / with_it, 3)
            if self._pass_speedups[name] <= 1:
                self._passes = others
        return replace(plan, passes=self._passes)

    def _score_until_fit(self, wholes: list[Attempt]) -> list[Attempt]:
        """Score from the fastest on. Gives those that miss and are clearly faster than all that fit."""
        fitting = math.inf
        for attempt in wholes:
            seconds = self._trials.timed(attempt)
            if seconds <= fitting * ALIKE and self._trials.scored(attempt).fits:
                fitting = min(fitting, seconds)
        return [
            a
            for a in wholes
            if a.forecast
            and a.forecast.figure
            and not a.forecast.fits
            and self._trials.timed(a) * ALIKE < fitting
        ]

    def _with_gptq(self, base: Attempt) -> Attempt:
        """The more faithful of `base` and its twin with GPTQ rounding, which runs just as fast."""
        twin = self._trials.attempt(replace(base.plan, gptq=True))
        twin.seconds = base.seconds
        self._trials.scored(twin)
        return min(base, twin, key=lambda attempt: attempt.used)

    def _mix_precisions(
        self, base: Attempt, to: Precision, *, by_size: bool, most_bytes: float = math.inf
    ) -> None:
        self._trials.scored(base)
        self._sensitivities = rank_blocks(self._trials, base.plan, to, by_size=by_size)
        keep_fewest_precise(self._trials, base, self._sensitivities, to, most_bytes)

    def _best(self, *, timing: bool = True) -> Attempt:
        """The best that fits. If none does, the most faithful, for the gate to judge."""
        trials = self._trials
        scored = [attempt for attempt in trials.attempts if attempt.forecast]
        fitting = [attempt for attempt in scored if attempt.used <= 1]
        if not fitting:
            return self._unproven(scored, timing)
        if self._settings.goal == "size" or self._variant == "q4":
            least = min(attempt.size for attempt in fitting)
            fitting = [
                attempt
                for attempt in fitting
                if attempt.size <= least * (1 if self._variant == "q4" else ALIKE)
            ]
        if timing and len(fitting) > 1:
            for attempt in fitting:
                trials.timed(attempt)
        # A candidate that was not timed is the recipe that it comes from, with fewer blocks quantized.
        return min(
            fitting,
            key=lambda a: (a.seconds or self._guessed_seconds(a)) * (1 + WORTH_OF_THE_BUDGET * a.used),
        )

    def _guessed_seconds(self, attempt: Attempt) -> float:
        times = [other.seconds for other in self._trials.attempts if other.seconds]
        precise = sum(entry.saving for entry in self._sensitivities if entry.block in attempt.plan.overrides)
        return min(times, default=1) * (1 - precise) + max(times, default=1) * precise

    def _unproven(self, scored: list[Attempt], finished: bool) -> Attempt:
        """Nothing is known to fit: all miss, there are no tuning rows, or the time is up."""
        attempts = self._trials.attempts
        tried_the_safest = any(attempt.plan.name == starting_plans.WEIGHT_ONLY.name for attempt in scored)
        if self._variant == "int8" and not (finished or tried_the_safest):
            plan = starting_plans.WEIGHT_ONLY
        elif scored:
            return min(scored, key=lambda attempt: attempt.used)
        elif finished and (own := [attempt for attempt in attempts if attempt.plan.passes == self._passes]):
            return own[0]
        else:
            plan = (
                replace(starting_plans.FOUR_BIT, gptq=False)
                if self._variant == "q4"
                else starting_plans.FLOAT
            )
        return self._trials.last_resort(replace(plan, passes=self._passes))

    def _candidates(self, *chosen: Attempt) -> list[Attempt]:
        """All attempts but those that only timed a pass."""
        return [
            a for a in self._trials.attempts if a.forecast or a.plan.passes == self._passes or a in chosen
        ]

    def _complete_the_record(self) -> float:
        """For the report: every candidate's time and, if time is ample, its quality. Gives fp32's time."""
        trials = self._trials
        for attempt in self._candidates():
            trials.timed(attempt)
            if self._has_rows and trials.seconds_left > self._settings.search_seconds / 2:
                trials.scored(attempt, ROWS_FOR_THE_RECORD)
        return trials.timed(Attempt(starting_plans.FLOAT, "fp32", 0))


def _record(attempt: Attempt, fp32: float | None, chosen: bool) -> Trial:
    return Trial(
        name=attempt.name,
        speedup=round(fp32 / attempt.seconds, 3) if fp32 and attempt.seconds else None,
        size_bytes=attempt.size,
        figure=attempt.forecast.figure if attempt.forecast else None,
        budget_used=round(min(attempt.used, 1e6), 3) if attempt.forecast else None,
        chosen=chosen,
    )
