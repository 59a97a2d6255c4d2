"""The search for one variant of one graph. It climbs a ladder of recipes, from fast to faithful.

A rung's score is its `Forecast`: the share of the budget that it will use, as a range. It *may pass* if the
better end is within the budget, and is *safe* if both are. The first choice is the fastest rung that may
pass. The climb stops at a safe rung above that one, which is the second choice.

A rung is worked out only when the climb asks for it, so most are never built.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter

from onnxship.core.manifest import Search, Sensitivity, Trial
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.search import rungs, speech
from onnxship.quantize.search.rungs import (
    EIGHT_BIT,
    EQUALIZED,
    FLOAT,
    FOUR_BIT,
    INT8,
    WEIGHT_ONLY,
    mixed_plans,
    sensitivities,
)
from onnxship.quantize.search.trials import Attempt, OutOfTime, Trials

# A rung that only may pass must be this much faster or smaller than a safe one, to be the first choice.
WORTH_A_RISK = {"latency": 1.1, "size": 1.04}
# Timings move by a per cent or two, which must not decide anything.
CLEARLY_FASTER = 1.05
# Scores within this factor are near each other. Under half of the budget, a rung needs no more care.
NEAR = 2
# As shares of fp32's size. Beyond a fifth, a 4-bit file has little over an 8-bit one.
LARGEST_INT8, LARGEST_Q4, ROOM_FOR_Q4 = 0.75, 0.199, 0.03
# The time of fp32 is only for the record. A larger one is not loaded beside a candidate for that.
LARGEST_TIMED_FP32 = 2e9


def search(trials: Trials, ladder: "Ladder | None" = None) -> tuple[list[Plan], Search]:
    """The choices in the order that the gate takes them, and the record of the search."""
    ladder, timed_out = ladder or _ladder_for(trials), False
    chosen: list[Attempt] = []
    try:
        for plan in ladder.plans():
            if (rung := ladder.scored(plan)).looks:
                ladder.climbed.append(rung)
            if ladder.stops_at(chosen := ladder.choices()):
                break
        if ladder.climbed and not chosen:  # The gate will say by how much it misses.
            chosen = [ladder.most_faithful()]
            trials.timed(chosen[0])
    except OutOfTime:
        timed_out = True
    finally:
        trials.finish()
    needs_a_second = timed_out or not chosen or ladder.is_risky
    chosen = chosen or [trials.attempt(ladder.default)]
    if needs_a_second and len(chosen) == 1 and (safer := ladder.last_resort(chosen[0].plan)):
        chosen.append(trials.attempt(safer))
    shown = [attempt for attempt in trials.attempts if attempt.plan.passes == trials.passes]
    return [attempt.plan for attempt in chosen], Search(
        seconds=round(trials.seconds, 1),
        timed_out=timed_out,
        trials=[_record(attempt, ladder.fp32_seconds, chosen) for attempt in shown],
        pass_speedups=ladder.pass_speedups,
        sensitivities=ladder.sensitivities,
    )


def _ladder_for(trials: Trials) -> "Ladder":
    bench, kind = trials.bench, LADDERS[trials.variant]
    if kind is Int8Ladder and EQUALIZED.suits(bench.settings.target):
        hears = bool(bench.cases.paths("held-out-noisy"))
        kind = SpeechLadder if bench.ask(speech.is_speech_transformer, hears) else kind
    return kind(trials)


def _record(attempt: Attempt, fp32_seconds: float, chosen: list[Attempt]) -> Trial:
    was_timed = max(attempt.seconds, fp32_seconds) < math.inf
    return Trial(
        name=attempt.plan.title,
        speedup=round(fp32_seconds / attempt.seconds, 3) if was_timed else None,
        size_bytes=attempt.size,
        figure=attempt.forecast.figure,
        main=attempt.forecast.main,
        budget_used=round(min(attempt.forecast.most, 1e6), 3) if attempt.looks else None,
        chosen=attempt is chosen[0],
        second_choice=attempt in chosen[1:],
    )


class Ladder:
    """That of an exact file, which has no rungs: only its passes are chosen."""

    is_risky = False
    """Whether the gate often refuses a rung that only may pass. The choices then lean to faithful rungs."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._bench = trials, trials.bench
        self._float_bytes = self._bench.remembered("float bytes", lambda: self._bench.quantizer.float_bytes)
        self.goal: str = self._bench.settings.goal
        self._worth_a_risk = WORTH_A_RISK[self.goal]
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

    def scored(self, plan: Plan) -> Attempt:
        """GPTQ takes time, so it starts only once a rung has used over half the budget."""
        trials, below = self._trials, self.climbed
        if plan.multiplies and any(it.plan.gptq or it.forecast.most > 1 / NEAR for it in below):
            plan = replace(plan, gptq=True)
        rung = trials.scored(plan)
        near_the_limit = rung.forecast.most > 1 / NEAR and rung.forecast.least < NEAR
        if near_the_limit and not plan.gptq and not any(it.may_pass for it in below):
            twin = trials.scored(replace(plan, gptq=True))
            rung = twin if twin.forecast.least <= rung.forecast.most else rung
        if rung.may_pass:
            trials.timed(rung)
        return rung

    def last_resort(self, first: Plan) -> Plan | None:
        """A plan that is surely more faithful than `first`, for a second choice without a score."""
        return None

    def choices(self) -> list[Attempt]:
        """The first and the second so far. A rung that gives the first's answers is no second choice."""
        cost = attrgetter("size" if self.goal == "size" else "seconds")
        if not (hopeful := [rung for rung in self.climbed if rung.may_pass]):
            return []
        if self.is_risky:
            hopeful = [rung for rung in hopeful if rung.is_likely] or hopeful
        most = self._worth_a_risk * min(map(cost, hopeful))
        nearly_best = [rung for rung in hopeful if cost(rung) <= most]
        first = next((rung for rung in nearly_best if rung.is_safe), nearly_best[-1 if self.is_risky else 0])
        above = [rung for rung in hopeful[hopeful.index(first) + 1 :] if rung.losses != first.losses]
        # Scores near the limit differ mostly by chance, so without a safe rung the highest is the best hope.
        return [first, next((rung for rung in above if rung.is_safe), above[-1])] if above else [first]

    def stops_at(self, chosen: list[Attempt]) -> bool:
        return len(chosen) == 2 and chosen[1].is_safe

    def most_faithful(self, leeway: float = 1) -> Attempt:
        """The lowest rung within `leeway` of the best score. Only scores on the same cases compare."""
        looks = max(rung.looks for rung in self.climbed)
        peers = [rung for rung in self.climbed if rung.looks == looks]
        best = min(rung.forecast.most for rung in peers)
        return min(peers, key=lambda rung: max(rung.forecast.most, leeway * best))

    def _choose_passes(self, usual: Plan) -> None:
        """Drop the exact passes that do not pay in the usual recipe, and time fp32 against it."""
        trials, least_speedups = self._trials, self._bench.passes(self._trials.variant)
        seconds = trials.timed(trials.attempt(usual))
        for name in [name for name, least in least_speedups.items() if least and seconds < math.inf]:
            others = tuple(other for other in trials.passes if other != name)
            without = trials.timed(trials.attempt(usual, others))
            self.pass_speedups[name] = round(min(without / seconds, 1e6), 3)
            if self.pass_speedups[name] < least_speedups[name]:
                trials.passes, seconds = others, without
        self._time_fp32()

    def _time_fp32(self) -> None:
        if self._float_bytes <= LARGEST_TIMED_FP32:
            self.fp32_seconds = self._trials.timed(Attempt(FLOAT, self._float_bytes))

    def _is_faster(self, plan: Plan, other: Plan) -> bool:
        own, others = (self._trials.timed(self._trials.attempt(it)) for it in (plan, other))
        return CLEARLY_FASTER * own < others

    def _mixed(self, base: Attempt, toward: Plan, room: float = math.inf) -> list[Plan]:
        self.sensitivities = sensitivities(self._trials, base, toward, by_size=room < math.inf)
        return self._bench.ask(mixed_plans, base.plan, toward, self.sensitivities, room)

    def _toward_floats(self) -> list[Plan]:
        """Mixes of the highest rung so far with floats, for an int8 file."""
        base = self.climbed[-1]
        return self._mixed(base, FLOAT, LARGEST_INT8 * self._float_bytes - base.size)


class Int8Ladder(Ladder):
    """The recipes in integers, then those in floats. Mixed precision comes between them, and at the end."""

    def plans(self) -> Iterator[Plan]:
        bench, settings, climbed = self._bench, self._bench.settings, self.climbed
        self.default = self._in_floats = bench.ask(rungs.weight_only)
        one_call = bench.pipeline.single_call
        recipes = bench.ask(rungs.int8_rungs, settings.target, bench.may_be_static, one_call)
        self._choose_passes(usual := rungs.usual_recipe(recipes))
        if not bench.scoring_rows:
            self.default = usual
            return
        for plan in (plan for plan, rival in recipes if rival is None or self._is_faster(plan, rival)):
            leaves_integers = climbed and climbed[-1].plan.multiplies and not plan.multiplies
            # A mix with floats can seem faster than a safe recipe in integers, and be slower.
            if leaves_integers and not any(rung.is_safe for rung in climbed):
                yield from self._mixed_with(plan)
            yield plan
        if climbed and not any(rung.may_pass for rung in climbed):
            yield from self._toward_floats()

    def last_resort(self, first: Plan) -> Plan | None:
        return self._in_floats if first.multiplies else None

    def _mixed_with(self, faithful: Plan) -> Iterator[Plan]:
        """The rungs between those in integers and `faithful`, as long as they are faster than that."""
        base = self.most_faithful(leeway=NEAR)
        if self._is_faster(base.plan, faithful) and self._trials.scored(faithful).may_pass:
            self.default = self._in_floats = faithful
            yield from takewhile(lambda plan: self._is_faster(plan, faithful), self._mixed(base, faithful))


class SpeechLadder(Ladder):
    """Dynamic, equalized, and then ever more of that in floats.

    The weights cause half of equalized's error, so weight-only gains little over it, and comes only at need.
    """

    is_risky = True  # Speech is judged on many small sets of clips, and must pass on each.

    def plans(self) -> Iterator[Plan]:
        bench, climbed, (dynamic, *_) = self._bench, self.climbed, INT8
        self.default = self._in_floats = bench.ask(rungs.weight_only)
        equalized, self._in_floats = bench.ask(speech.faithful_plans)
        self._choose_passes(dynamic)
        if not bench.scoring_rows:
            self.default = dynamic
            return
        yield from (dynamic, equalized)
        if climbed and not climbed[-1].is_safe:
            mixes = self._toward_floats()
            for plan in mixes[1::2] or mixes:  # A few clips cannot tell neighbouring mixes apart.
                yield plan
                if len(self.choices()) == 2:
                    break
        if self.goal == "size" or not self.choices():
            yield self._in_floats
        if climbed and not self.choices():
            yield from self._toward_floats()

    def last_resort(self, first: Plan) -> Plan | None:
        if first.name == EQUALIZED.name:
            return self._bench.ask(speech.half_in_floats, first)
        return self._in_floats if first.multiplies else None


class FourBitLadder(Ladder):
    """Four bits, and then ever more blocks in eight."""

    def plans(self) -> Iterator[Plan]:
        if self.goal != "size":  # Every rung is small, and a few blocks in 8 bits buy much accuracy.
            self._worth_a_risk = math.inf
        self.goal, self.default, self._tied_head = "size", replace(FOUR_BIT, gptq=False), None
        base, whole = self._trials.attempt(FOUR_BIT), self._float_bytes
        toward = EIGHT_BIT if EIGHT_BIT.suits(self._bench.settings.target) else WEIGHT_ONLY
        room = LARGEST_Q4 * whole - base.size if base.size < LARGEST_Q4 * whole else ROOM_FOR_Q4 * whole
        self.default = FOUR_BIT
        self._tied_head = self._bench.ask(rungs.with_tied_head_raised, FOUR_BIT, toward, room)
        self._choose_passes(FOUR_BIT)
        if self._bench.scoring_rows:
            yield FOUR_BIT
        if self.climbed and self.climbed[0].forecast.most > 1 / NEAR:
            yield from self._mixed(self.climbed[0], toward, room)

    def last_resort(self, first: Plan) -> Plan | None:
        return None if first.overrides else self._tied_head


class PrunedLadder(Ladder):
    """The recipe of the int8 file, with ever fewer of the neurons. Every rung is a choice.

    A few tuning rows cannot tell these rungs apart, nor forecast `metric_drop`. So the gate takes them in
    this order until one misses, and their scores only show what a looser budget would buy.
    """

    def __init__(self, trials: Trials, int8: Plan) -> None:
        super().__init__(trials)
        self._int8, self._rungs = int8, [int8.pruned_to(share) for share in rungs.NEURON_SHARES]
        self.default, trials.passes = self._rungs[0], int8.passes

    def plans(self) -> Iterator[Plan]:
        self._trials.timed(self._trials.scored(self._int8, in_full=True))  # The report shows it too.
        self._time_fp32()
        yield from self._rungs

    def scored(self, plan: Plan) -> Attempt:
        self._trials.timed(rung := self._trials.scored(plan, in_full=True))
        if rung.looks:  # Later, the graph would have to be pruned again.
            self._bench.built(self._trials.variant, rung.plan)
        return rung

    def choices(self) -> list[Attempt]:
        return self.climbed

    def stops_at(self, chosen: list[Attempt]) -> bool:
        return False


LADDERS = {"optimized": Ladder, "int8": Int8Ladder, "q4": FourBitLadder, "q4f16": FourBitLadder}
