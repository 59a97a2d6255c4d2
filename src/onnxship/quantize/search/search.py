"""The search for one variant of one graph. It climbs a ladder of recipes, from fast to faithful.

A rung's score is its `Forecast`: the share of the budget that it will use, as a range. It *may pass* if the
better end is within the budget, and is *safe* if both are. The first choice is the fastest rung that may
pass. The climb stops at a safe rung above that one, which is the second choice.
"""

import math
from dataclasses import replace
from operator import attrgetter

from onnxship.core.manifest import Search, Trial
from onnxship.quantize.recipes.precisions import Plan
from onnxship.quantize.search.ladders import LADDERS, NEAR
from onnxship.quantize.search.trials import Attempt, OutOfTime, Trials

# A rung that only may pass must be this much faster or smaller than a safe one, to be the first choice.
WORTH_A_RISK = {"latency": 1.1, "size": 1.04}


def search(trials: Trials) -> tuple[list[Plan], Search]:
    """The first choice and, if there is one, the second. Then the record of the search."""
    ladder, timed_out = LADDERS[trials.variant](trials), False
    chosen: list[Attempt] = []
    try:
        for plan in ladder.plans():
            if (rung := _rounded_best(trials, plan, ladder.climbed)).looks:
                ladder.climbed.append(rung)
            chosen = _choices(ladder.climbed, ladder.goal)
            if len(chosen) == 2 and chosen[1].is_safe:
                break
        if ladder.climbed and not chosen:  # The gate will say by how much it misses.
            chosen = [ladder.most_faithful()]
            trials.timed(chosen[0])
    except OutOfTime:
        timed_out = True
    trials.finish()
    if timed_out or not chosen:
        chosen = chosen or [trials.attempt(ladder.default)]
        if len(chosen) == 1 and (safer := ladder.last_resort(chosen[0].plan)):
            chosen.append(trials.attempt(safer))
    shown = [attempt for attempt in trials.attempts if attempt.plan.passes == trials.passes]
    return [attempt.plan for attempt in chosen], Search(
        seconds=round(trials.seconds, 1),
        timed_out=timed_out,
        trials=[_record(attempt, ladder.fp32_seconds, chosen) for attempt in shown],
        pass_speedups=ladder.pass_speedups,
        sensitivities=ladder.sensitivities,
    )


def _rounded_best(trials: Trials, plan: Plan, below: list[Attempt]) -> Attempt:
    """The rung, scored. GPTQ takes time, so it starts only once a rung has used over half the budget."""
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


def _choices(climbed: list[Attempt], goal: str) -> list[Attempt]:
    """Among equals, `min` takes the lowest rung. One that gives the first's answers is no second choice."""
    cost = attrgetter("size" if goal == "size" else "seconds")
    if not (hopeful := [rung for rung in climbed if rung.may_pass]):
        return []
    nearly_best = [rung for rung in hopeful if cost(rung) <= WORTH_A_RISK[goal] * min(map(cost, hopeful))]
    first = min(nearly_best, key=lambda rung: not rung.is_safe)
    above = [rung for rung in hopeful[hopeful.index(first) + 1 :] if rung.losses != first.losses]
    return [first, min(above, key=lambda rung: max(rung.forecast.most, 1))] if above else [first]


def _record(attempt: Attempt, fp32_seconds: float, chosen: list[Attempt]) -> Trial:
    was_timed = max(attempt.seconds, fp32_seconds) < math.inf
    return Trial(
        name=attempt.plan.title,
        speedup=round(fp32_seconds / attempt.seconds, 3) if was_timed else None,
        size_bytes=attempt.size,
        figure=attempt.forecast.figure,
        budget_used=round(min(attempt.forecast.most, 1e6), 3) if attempt.looks else None,
        chosen=attempt is chosen[0],
        second_choice=attempt in chosen[1:],
    )
