"""Each variant's rungs. One is worked out only when the search asks for it, so most are never built."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from onnxship.core.manifest import Sensitivity
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.search import starting_plans
from onnxship.quantize.search.mixed_precision import mixed_plans, sensitivities
from onnxship.quantize.search.starting_plans import EIGHT_BIT, FLOAT, FOUR_BIT, WEIGHT_ONLY
from onnxship.quantize.search.trials import Attempt, Trials

# Timings move by a per cent or two, which must not decide anything.
CLEARLY_FASTER, WORTH_A_PASS = 1.05, 1.02
# Scores within this factor are near each other. Under half of the budget, a rung needs no more care.
NEAR = 2
# As shares of fp32's size. Beyond a fifth, a 4-bit file has little over an 8-bit one.
LARGEST_INT8, LARGEST_Q4, ROOM_FOR_Q4 = 0.75, 0.199, 0.03
# The time of fp32 is only for the record. A larger one is not loaded beside a candidate for that.
LARGEST_TIMED_FP32 = 2e9


class Ladder:
    """That of an exact file, which has no rungs: only its passes are chosen."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._bench = trials, trials.bench
        self._float_bytes = self._bench.remembered("float bytes", lambda: self._bench.quantizer.float_bytes)
        self._least_speedups = self._bench.remembered([trials.passes, trials.variant], self._must_gain)
        trials.passes = tuple(self._least_speedups)
        self.goal: str = self._bench.settings.goal
        self.default = FLOAT
        """The first choice if there are no tuning rows, or time runs out before any rung may pass."""
        self.climbed: list[Attempt] = []
        """The rungs that the search has scored, from the lowest on."""
        self.pass_speedups: dict[str, float] = {}
        self.sensitivities: list[Sensitivity] = []
        self.fp32_seconds = math.inf

    def plans(self) -> Iterator[Plan]:
        self._choose_passes(FLOAT)
        yield from ()

    def last_resort(self, first: Plan) -> Plan | None:
        """A plan that is surely more faithful than `first`, for a second choice without a score."""
        return None

    def most_faithful(self, leeway: float = 1) -> Attempt:
        """The lowest rung within `leeway` of the best score. Only scores on the same cases compare."""
        looks = max(rung.looks for rung in self.climbed)
        peers = [rung for rung in self.climbed if rung.looks == looks]
        best = min(rung.forecast.most for rung in peers)
        return min(peers, key=lambda rung: max(rung.forecast.most, leeway * best))

    def _must_gain(self) -> dict[str, float]:
        """For each exact pass that suits the target, the least speed-up with which it is kept."""
        from onnxship.optimize.exact import PASSES, suits
        from onnxship.optimize.passes.exact_pass import Gain

        least = {Gain.MEASURED: WORTH_A_PASS, Gain.UNDERRATED: 1 / CLEARLY_FASTER, Gain.UNSEEN: 0}
        target, variant = self._bench.settings.target, self._trials.variant
        return {
            name: least[PASSES[name].gain] for name in self._trials.passes if suits(name, target, variant)
        }

    def _choose_passes(self, usual: Plan) -> None:
        """Drop the exact passes that do not pay in the usual recipe, and time fp32 against it."""
        trials = self._trials
        seconds = trials.timed(trials.attempt(usual))
        for name in [name for name, least in self._least_speedups.items() if least and seconds < math.inf]:
            others = tuple(other for other in trials.passes if other != name)
            without = trials.timed(trials.attempt(usual, others))
            self.pass_speedups[name] = round(min(without / seconds, 1e6), 3)
            if self.pass_speedups[name] < self._least_speedups[name]:
                trials.passes, seconds = others, without
        if self._float_bytes <= LARGEST_TIMED_FP32:
            self.fp32_seconds = trials.timed(Attempt(FLOAT, self._float_bytes))

    def _is_faster(self, plan: Plan, other: Plan) -> bool:
        own, others = (self._trials.timed(self._trials.attempt(it)) for it in (plan, other))
        return CLEARLY_FASTER * own < others

    def _mixed(self, base: Attempt, toward: Plan, room: float = math.inf) -> list[Plan]:
        self.sensitivities = sensitivities(self._trials, base, toward, by_size=room < math.inf)
        return self._bench.ask(mixed_plans, base.plan, toward, self.sensitivities, room)


class Int8Ladder(Ladder):
    """The recipes in integers, then those in floats. Mixed precision comes between them, and at the end."""

    def plans(self) -> Iterator[Plan]:
        bench, settings, climbed = self._bench, self._bench.settings, self.climbed
        self.default = self._in_floats = bench.ask(starting_plans.weight_only)
        # Static convolutions can be wrong on WebGPU, so they need a browser that would show it.
        gpu_unchecked = any(it.missing and not it.required for it in settings.runtimes)
        may_be_static = bool(bench.scoring_rows) and not gpu_unchecked
        one_call = self._trials.graph.pipeline.single_call
        rungs = bench.ask(starting_plans.int8_rungs, settings.target, may_be_static, one_call)
        self._choose_passes(usual := starting_plans.usual_recipe(rungs))
        if not bench.scoring_rows:
            self.default = usual
            return
        for plan in (plan for plan, rival in rungs if rival is None or self._is_faster(plan, rival)):
            leaves_integers = climbed and climbed[-1].plan.multiplies and not plan.multiplies
            # A mix with floats can seem faster than a safe recipe in integers, and be slower.
            if leaves_integers and not any(rung.is_safe for rung in climbed):
                yield from self._mixed_with(plan)
            yield plan
        if climbed and not any(rung.may_pass for rung in climbed):
            yield from self._mixed(climbed[-1], FLOAT, LARGEST_INT8 * self._float_bytes - climbed[-1].size)

    def last_resort(self, first: Plan) -> Plan | None:
        return self._in_floats if first.multiplies else None

    def _mixed_with(self, faithful: Plan) -> Iterator[Plan]:
        """The rungs between those in integers and `faithful`, as long as they are faster than that."""
        base = self.most_faithful(leeway=NEAR)
        if self._is_faster(base.plan, faithful) and self._trials.scored(faithful).may_pass:
            self.default = self._in_floats = faithful
            yield from takewhile(lambda plan: self._is_faster(plan, faithful), self._mixed(base, faithful))


class FourBitLadder(Ladder):
    """Four bits, and then ever more blocks in eight."""

    def plans(self) -> Iterator[Plan]:
        self.goal, self.default, self._tied_head = "size", replace(FOUR_BIT, gptq=False), None
        base, whole = self._trials.attempt(FOUR_BIT), self._float_bytes
        toward = EIGHT_BIT if EIGHT_BIT.suits(self._bench.settings.target) else WEIGHT_ONLY
        room = LARGEST_Q4 * whole - base.size if base.size < LARGEST_Q4 * whole else ROOM_FOR_Q4 * whole
        self.default = FOUR_BIT
        self._tied_head = self._bench.ask(starting_plans.with_tied_head_raised, FOUR_BIT, toward, room)
        self._choose_passes(FOUR_BIT)
        if self._bench.scoring_rows:
            yield FOUR_BIT
        if self.climbed and self.climbed[0].forecast.most > 1 / NEAR:
            yield from self._mixed(self.climbed[0], toward, room)

    def last_resort(self, first: Plan) -> Plan | None:
        return None if first.overrides else self._tied_head


LADDERS = {"optimized": Ladder, "int8": Int8Ladder, "q4": FourBitLadder, "q4f16": FourBitLadder}
