"""The search for one variant of one graph.

It tries the whole-model recipes from the fastest on, until one is safely within the budget. If a faster one
is not, it tries plans between the two. Then it names two: the best that may pass the gate, and a safer one.
"""

import math
from dataclasses import dataclass, replace

from onnxship.core.manifest import Search, Sensitivity, Trial
from onnxship.optimize.exact import CACHED, FUSION, LAST_LOGITS, RESIDUALS, suits
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.record import QuantizeSettings
from onnxship.quantize.search import starting_plans
from onnxship.quantize.search.mixed_precision import MixedPrecision
from onnxship.quantize.search.starting_plans import FLOAT, FOUR_BIT, WEIGHT_ONLY
from onnxship.quantize.search.trials import NEVER, Attempt, OutOfTime, Trials
from onnxship.runtimes.versions import EIGHT_BIT_BLOCKS

# Timings move by a per cent or two, which must not decide anything.
CLEARLY_FASTER, WORTH_A_PASS = 1.05, 1.02
# These gain most from several threads or long texts, and the search times one thread and a short text.
UNDERRATED = (FUSION, RESIDUALS, LAST_LOGITS)
# This one spares the runtime a copy of the cache for each token, which the search's own loop still makes.
ALWAYS_KEPT = (CACHED,)
ALIKE_IN_SIZE = 1.04
# Between two recipes that are closer in speed than this, mixed precision has little to gain.
WORTH_MIXING = 1.15
# A candidate that uses less of the budget than this needs no more care.
ROOMY = 0.5
# The second choice has at most this share of the first one's squared error.
SAFER = 0.8
# Beyond a fifth of fp32's size, a 4-bit file has little over an 8-bit one.
LARGEST_Q4, ROOM_FOR_Q4 = 0.199, 0.03
LARGEST_INT8 = 0.75
# The time of fp32 is only for the record. A larger one is not loaded beside a candidate for that.
LARGEST_TIMED_FP32 = 2e9


@dataclass(frozen=True)
class Choice:
    first: Plan
    second: Plan | None
    record: Search


class RecipeSearch:
    def __init__(self, trials: Trials, variant: str, passes: list[str], settings: QuantizeSettings) -> None:
        self._trials, self._variant = trials, variant
        self._passes = tuple(name for name in passes if suits(name, settings.target, variant))
        self._by_size = settings.goal == "size" or variant == "q4"
        self._target = settings.target
        self._gpu_unchecked = any(it.missing and not it.required for it in settings.runtimes)
        """Static convolutions can be wrong on WebGPU, so they need a browser that would show it."""
        self._pass_speedups: dict[str, float] = {}
        self._sensitivities: list[Sensitivity] = []
        self._recipes: list[Attempt] = []
        self._fp32 = Attempt(FLOAT, "fp32", 0)

    def run(self) -> Choice:
        trials, timed_out = self._trials, True
        try:
            {"optimized": self._float, "int8": self._int8, "q4": self._four_bit}[self._variant]()
            timed_out = False
        except OutOfTime:
            pass
        trials.finish()
        first = self._first_choice() or self._best_guess(timed_out)
        second = self._second_choice(first)
        shown = [it for it in trials.attempts if it.plan.passes == self._passes or it is first]
        record = Search(
            seconds=round(trials.seconds, 1),
            timed_out=timed_out,
            trials=[_record(attempt, self._fp32.seconds, first, second) for attempt in shown],
            pass_speedups=self._pass_speedups,
            sensitivities=self._sensitivities,
        )
        return Choice(first.plan, second.plan if second else None, record)

    def _float(self) -> None:
        self._start_from([FLOAT])

    def _int8(self) -> None:
        trials = self._trials
        may_be_static = bool(trials.rows) and not self._gpu_unchecked
        plans = starting_plans.int8_recipes(trials.quantizer, self._target, may_be_static=may_be_static)
        recipes = self._start_from(plans)
        if not trials.rows:
            return
        fastest, *slower = self._by_speed(recipes)
        tried = [self._rounded_best(fastest)]
        for recipe in slower:
            if tried[-1].used <= 1:
                break
            tried.append(self._rounded_like(tried[0], recipe))
        if self._first_choice() is None:
            most_faithful = self._rounded_best(min(tried, key=lambda attempt: attempt.used))
            if most_faithful.used > 1:
                self._mix(most_faithful, FLOAT, LARGEST_INT8 * trials.quantizer.float_bytes)
        elif fast := [it for it in tried if it.plan.multiplies and 1 < it.used < math.inf]:
            # The fast recipe that misses by least has the fewest sensitive blocks.
            base = self._rounded_best(min(fast, key=lambda it: it.cost))
            safe = tried[-1] if tried[-1].used <= 1 else None
            if base.used > 1 and (safe is None or self._leaves_much_to_gain(safe, base)):
                self._mix(base, safe.plan if safe else WEIGHT_ONLY)
        # A few close calls can fail any first choice, so the second should be nearly as fast.
        for recipe in slower[len(tried) - 1 :]:
            if (first := self._first_choice()) and not self._safer_than(first):
                self._rounded_like(tried[0], recipe)

    def _leaves_much_to_gain(self, safe: Attempt, fast: Attempt) -> bool:
        """Not if `safe` is all in integers: a mix with floats can seem faster than that, and be slower."""
        return not safe.plan.multiplies and self._trials.timed(safe) > WORTH_MIXING * self._trials.timed(fast)

    def _four_bit(self) -> None:
        trials, whole = self._trials, self._trials.quantizer.float_bytes
        (base,) = self._start_from([FOUR_BIT])
        toward = starting_plans.EIGHT_BIT if self._target.allows_fusion(EIGHT_BIT_BLOCKS) else WEIGHT_ONLY
        most = LARGEST_Q4 * whole if base.size < LARGEST_Q4 * whole else base.size + ROOM_FOR_Q4 * whole
        # The second choice if time runs out. GPTQ cannot help a tied head, whose errors reach the output.
        if tied := {it.name: toward.of(it) for it in trials.quantizer.blocks.values() if it.is_tied}:
            fallback = trials.attempt(base.plan.overriding(tied))
            if fallback.size > most:
                trials.attempts.remove(fallback)
        if trials.rows and trials.scored(base).most > ROOMY:
            self._mix(base, toward, most)

    def _start_from(self, plans: list[Plan]) -> list[Attempt]:
        """Drop the exact passes that do not pay in the first plan. Then time the plans, and fp32."""
        trials = self._trials
        for name in [name for name in self._passes if name not in ALWAYS_KEPT]:
            others = tuple(other for other in self._passes if other != name)
            with_it, without = (
                trials.timed(trials.attempt(replace(plans[0], passes=passes)))
                for passes in (self._passes, others)
            )
            self._pass_speedups[name] = round(without / with_it, 3)
            if self._pass_speedups[name] < (1 / CLEARLY_FASTER if name in UNDERRATED else WORTH_A_PASS):
                self._passes = others
        for plan in plans:
            self._recipes.append(trials.attempt(replace(plan, passes=self._passes)))
            trials.timed(self._recipes[-1])
        if trials.quantizer.float_bytes <= LARGEST_TIMED_FP32:
            trials.timed(self._fp32)
        return self._recipes

    def _rounded_best(self, recipe: Attempt) -> Attempt:
        """The more faithful of `recipe` and its twin with GPTQ rounding, which runs just as fast."""
        if self._trials.scored(recipe).most <= ROOMY:
            return recipe
        self._trials.scored(twin := self._with_gptq(recipe))
        return min(recipe, twin, key=lambda attempt: attempt.error)

    def _rounded_like(self, fastest: Attempt, recipe: Attempt) -> Attempt:
        """`recipe`, scored. If GPTQ helped the fastest, it helps the others that multiply in integers."""
        attempt = self._with_gptq(recipe) if fastest.plan.gptq and recipe.plan.multiplies else recipe
        self._trials.scored(attempt)
        return attempt

    def _with_gptq(self, recipe: Attempt) -> Attempt:
        twin = self._trials.attempt(replace(recipe.plan, gptq=True))
        twin.seconds = twin.seconds or recipe.seconds
        return twin

    def _mix(self, base: Attempt, toward: Plan, most_bytes: float | None = None) -> None:
        """Plans between the two: one that is safe, and one that is safer than the first choice."""
        mixed = MixedPrecision(self._trials, base, toward, most_bytes=most_bytes)
        self._sensitivities = mixed.ranked
        mixed.narrow_to(1)
        if first := self._first_choice():
            mixed.narrow_to(min(SAFER * first.used, 1))

    def _first_choice(self) -> Attempt | None:
        return self._best([it for it in self._scored if it.forecast and it.forecast.may_pass])

    def _second_choice(self, first: Attempt) -> Attempt | None:
        """The best that is safe and clearly safer, or else the most faithful, which weight-only mostly is."""
        if safer := self._safer_than(first):
            return self._best([it for it in safer if it.used <= 1]) or min(safer, key=lambda it: it.error)
        others = [it for it in self._trials.attempts if it is not first and it.risk <= first.risk]
        if first.plan.multiplies:
            return next((it for it in others if it.plan.name == WEIGHT_ONLY.name), None)
        # Time ran out before this plan was scored, but it has more blocks at a higher precision.
        unscored = [it for it in reversed(others) if not it.forecast and it.plan.kinds == first.plan.kinds]
        return next((it for it in unscored if len(it.plan.overrides) > len(first.plan.overrides)), None)

    def _safer_than(self, first: Attempt) -> list[Attempt]:
        """Those with clearly less error, unless they are also further over the budget."""
        if first.forecast is None:  # Its error is unknown, so nothing can be shown to have less.
            return []
        return [
            it
            for it in self._scored
            # Mixed precision only takes error away, so there the smaller use of the budget is no chance.
            if (it.error < SAFER * first.error or (it.plan.overrides and it.used < SAFER * first.used))
            and it.used <= max(first.used, 1)
        ]

    @property
    def _scored(self) -> list[Attempt]:
        """Without those that failed to run."""
        return [it for it in self._trials.attempts if it.forecast and it.forecast.figure]

    def _best(self, attempts: list[Attempt]) -> Attempt | None:
        if attempts and self._by_size:
            largest = min(it.size for it in attempts) * (1 if self._variant == "q4" else ALIKE_IN_SIZE)
            attempts = [attempt for attempt in attempts if attempt.size <= largest]
        return next(iter(self._by_speed(attempts)), None)

    def _by_speed(self, attempts: list[Attempt]) -> list[Attempt]:
        """Of those that are about as fast, a safe one comes first, then the likeliest and least changed."""
        recipes = [recipe.plan.kinds for recipe in self._recipes]
        left = sorted(
            attempts, key=lambda it: (it.risk, recipes.index(it.plan.kinds), len(it.plan.overrides), it.error)
        )
        ordered = []
        while left:
            slowest = CLEARLY_FASTER * min(it.cost for it in left)
            ordered.append(next(it for it in left if it.cost <= slowest))
            left.remove(ordered[-1])
        return ordered

    def _best_guess(self, timed_out: bool) -> Attempt:
        """Nothing is expected to pass: all miss, there are no tuning rows, or the time is up."""
        if timed_out and self._variant == "int8":
            return self._trials.untried(
                replace(starting_plans.weight_only(self._trials.quantizer), passes=self._passes)
            )
        if self._recipes:
            return min(self._scored or self._recipes, key=lambda attempt: attempt.used)
        plan = replace(FOUR_BIT, gptq=False) if self._variant == "q4" else FLOAT
        return self._trials.untried(replace(plan, passes=self._passes))


def _record(attempt: Attempt, fp32: float | None, first: Attempt, second: Attempt | None) -> Trial:
    return Trial(
        name=attempt.name,
        speedup=round(fp32 / attempt.seconds, 3) if fp32 and fp32 < NEVER and attempt.seconds else None,
        size_bytes=attempt.size,
        figure=attempt.forecast.figure if attempt.forecast else None,
        budget_used=round(min(attempt.used, 1e6), 3) if attempt.forecast else None,
        chosen=attempt is first,
        second_choice=attempt is second,
    )
