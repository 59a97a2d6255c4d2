"""Working out a graph's rungs: the whole-model recipes that suit it, and the mixes between two of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onnxship.core.errors import tolerated
from onnxship.core.manifest import Sensitivity
from onnxship.core.variants import PRUNED, VARIANTS
from onnxship.gate.distance import Distance
from onnxship.gate.judge import answer_of
from onnxship.quantize.recipes.precisions import BLOCK_KINDS, Plan, Precision, growth
from onnxship.quantize.record import NotApplicable
from onnxship.quantize.search.trials import Attempt, OutOfTime, Trials
from onnxship.runtimes.target import Target

if TYPE_CHECKING:
    from onnxship.quantize.recipes.layers import Block
    from onnxship.quantize.recipes.quantizer import Quantizer

FLOAT_ENDS = 0.01
"""The share of the weights that weight-only leaves in floats at each end."""
STATIC, DYNAMIC = Precision.STATIC, Precision.DYNAMIC
FLOAT = Plan("float", dict.fromkeys(("linear", "frames", "convolution", "table"), Precision.FLOAT))
WEIGHT_ONLY = Plan("weight-only", {})
INT8 = (
    Plan("dynamic", {"linear": DYNAMIC, "frames": DYNAMIC}),
    Plan("static", {"linear": STATIC, "frames": STATIC, "convolution": STATIC}),
    Plan("static convolutions", {"linear": DYNAMIC, "frames": DYNAMIC, "convolution": STATIC}),
)
OUTLIER_AWARE = Plan("outlier-aware", {"linear": Precision.OUTLIER_AWARE, "frames": DYNAMIC})
PER_TOKEN = Plan("per-token", {"linear": Precision.PER_TOKEN, "frames": DYNAMIC})
EQUALIZED = Plan("equalized", dict.fromkeys(("linear", "frames"), Precision.EQUALIZED), gptq=True)
BLOCKWISE = Plan("8-bit blocks", {"linear": Precision.BLOCKS_8})
EIGHT_BIT = Plan(BLOCKWISE.name, dict.fromkeys(BLOCK_KINDS, Precision.BLOCKS_8))
FOUR_BIT = Plan("4-bit blocks", dict.fromkeys(BLOCK_KINDS, Precision.BLOCKS_4), gptq=True)
EVERY_INT8 = (*INT8, OUTLIER_AWARE, PER_TOKEN, EQUALIZED, BLOCKWISE, WEIGHT_ONLY)
NEURON_SHARES = (0.85, 0.7, 0.5, 0.35, 0.2)
RECIPES = {
    "optimized": {FLOAT.name: FLOAT},
    "int8": {plan.name: plan for plan in EVERY_INT8},
    PRUNED: {it.name: it for plan in EVERY_INT8 for it in map(plan.pruned_to, NEURON_SHARES)},
    **{variant: {FOUR_BIT.name: FOUR_BIT} for variant in ("q4", "q4f16")},
}
"""For each variant that is searched for, its recipes by the names that a release gives them."""
# The model's size and not the clock bounds the sensitivities' work, so a busy machine finds the same blocks.
MOST_MEASUREMENTS, MOST_ROWS, MULTIPLICATIONS_FOR_ONE = 64, 8, 1.5e10
# A mixed rung leaves at most this share of the squared error of the one below it.
STEP = 0.6


class Rung(NamedTuple):
    plan: Plan
    rival: Plan | None = None
    """A more faithful recipe that is as fast on some machines. The rung is skipped unless it beats that."""


def check_applies(quantizer: Quantizer, variant: str) -> None:
    if variant != "optimized" and not quantizer.blocks:
        raise NotApplicable("there is nothing to quantize")
    served = sum(block.size for block in quantizer.blocks.values() if block.kind in BLOCK_KINDS)
    if VARIANTS[variant].four_bit and served < quantizer.float_bytes / 2:
        raise NotApplicable("4 bits serve linear layers and tables, and most of its weights are neither")


def int8_rungs(quantizer: Quantizer, target: Target, may_be_static: bool, one_call: bool) -> list[Rung]:
    """The recipes that give different files, from fast to faithful.

    Unless an answer takes `one_call`, most calls are on one token, where 8-bit blocks may beat all others.
    """
    blocks = quantizer.blocks.values()
    size = {kind: sum(block.size for block in blocks if block.kind == kind) for kind in FLOAT.kinds}
    products = size["frames"] + sum(it.size for it in blocks if it.layers[0].node.op_type == "MatMul")
    dynamic, static, mixed = INT8
    if not dynamic.suits(target):
        plans = [static]
    elif size["convolution"] > products:
        plans = [static, mixed] if products else [mixed]
    else:
        plans = [static, mixed, dynamic] if 8 * size["convolution"] > products else [static, dynamic]
        plans += _careful_plans(quantizer, dynamic)
    if 2 * size["linear"] > size["convolution"]:
        plans.append(BLOCKWISE)
    plans = [it for it in plans if it.suits(target) and (may_be_static or not _is_static(it))]
    plans.append(weight_only(quantizer))
    # Of those that give the same file, the plainest stays.
    plainest_last = sorted(plans, key=lambda plan: -len(plan.overrides))
    distinct = {tuple(map(plan.of, blocks)): plan for plan in plainest_last}
    plans = [plan for plan in plans if any(plan is it for it in distinct.values())]

    def rival(plan: Plan, above: Sequence[Plan]) -> Plan | None:
        is_shortcut = _is_static(plan) or Precision.OUTLIER_AWARE in plan.overrides.values()
        if above and (plan is BLOCKWISE or (is_shortcut and above[0].multiplies)):
            return above[0]
        return BLOCKWISE if BLOCKWISE in above and not one_call else None

    return [Rung(plan, rival(plan, plans[place + 1 :])) for place, plan in enumerate(plans)]


def usual_recipe(rungs: Sequence[Rung]) -> Plan:
    """The rung that most searches start from: dynamic for a transformer, and static for a CNN."""
    return next(plan for plan, rival in rungs if not (rival and _is_static(plan)))


def with_tied_head_raised(quantizer: Quantizer, base: Plan, toward: Plan, room: float) -> Plan | None:
    """If that adds at most `room` bytes. GPTQ cannot help a tied head, whose errors reach the output."""
    tied = [block for block in quantizer.blocks.values() if block.is_tied]
    fits = sum(growth(block, base, toward) for block in tied) <= room
    return base.overriding({it.name: toward.of(it) for it in tied}) if tied and fits else None


def weight_only(quantizer: Quantizer) -> Plan:
    """The first and the last layers stay in floats while they are small. They often cause most error."""
    blocks, kept = list(quantizer.blocks.values()), {}
    for end in (blocks, blocks[::-1]):
        for block, size in zip(end, accumulate(block.size for block in end), strict=True):
            if size <= FLOAT_ENDS * quantizer.float_bytes:
                kept[block.name] = Precision.FLOAT
    return WEIGHT_ONLY.overriding(kept)


def _careful_plans(quantizer: Quantizer, dynamic: Plan) -> list[Plan]:
    """The recipes in integers that are more faithful than `dynamic`."""
    careful = [OUTLIER_AWARE, PER_TOKEN]
    # Most of dynamic's error is often in these few blocks, so this is a safer file of nearly its speed.
    with tolerated("Finding the blocks with large tokens", but=(OutOfTime,)):
        raised = dict.fromkeys(quantizer.with_large_tokens(), Precision.OUTLIER_AWARE)
        careful.insert(0, dynamic.overriding(raised))
    return careful


def _is_static(plan: Plan) -> bool:
    return STATIC in plan.kinds.values()


def sensitivities(trials: Trials, base: Attempt, toward: Plan, *, by_size: bool) -> list[Sensitivity]:
    """The blocks that the two plans differ in, those with the most error for the least saving first.

    Padding can make other blocks sensitive, so a recipe that misses in batches is measured on one.
    """
    in_batches = base.forecast.figure is not None and base.forecast.figure.feeding == "in batches"

    def ranked() -> list[Sensitivity]:
        quantizer, rows = trials.bench.quantizer, trials.bench.scoring_rows
        work = quantizer.work()
        count = max(2, min(int(MULTIPLICATIONS_FOR_ONE / sum(work.values())), MOST_ROWS))
        cases = trials.bench.cases.paths("tuning-batch")[:1] if in_batches else rows[:count]
        blocks = [block for block in quantizer.blocks.values() if base.plan.of(block) != toward.of(block)]
        errors = dict(_errors(trials, base.plan, blocks, cases))
        savings = {block.name: block.size if by_size else work[block.name] for block in blocks}
        error, saving = sum(errors.values()) or 1, sum(savings.values())
        each = [Sensitivity(block=it, harm=errors[it] / error, saving=savings[it] / saving) for it in savings]
        return sorted(each, key=lambda entry: entry.harm / entry.saving, reverse=True)

    inputs = [toward, by_size, in_batches, trials.behind]
    return trials.measured("sensitivities", base.plan, inputs, ranked) or []


def mixed_plans(
    quantizer: Quantizer, base: Plan, toward: Plan, ranked: list[Sensitivity], room: float
) -> list[Plan]:
    """Plans with ever more of the `ranked` blocks raised, but never all, which would be `toward` itself.

    They grow by at most `room` bytes: a block that is too large leaves the room to those after it.
    """
    plans, plan, error, error_below = [], base, 1.0, 1.0
    for entry in ranked[:-1]:
        block = quantizer.blocks[entry.block]
        if entry.harm and (more := growth(block, base, toward)) <= room:
            plan = plan.overriding({block.name: toward.of(block)})
            room, error = room - more, error - entry.harm
            if error <= STEP * error_below:
                plans.append(plan)
                error_below = error
    return plans if plan in (base, *plans) else [*plans, plan]


def _errors(
    trials: Trials, plan: Plan, blocks: list[Block], cases: Sequence[Path]
) -> Iterator[tuple[str, float]]:
    """Each block's error when it alone is quantized. Among very many, neighbours share a measurement."""
    floats = replace(FLOAT, gptq=plan.gptq, passes=plan.passes)
    together = math.ceil(len(blocks) / MOST_MEASUREMENTS)
    alike: dict[object, list[Block]] = defaultdict(list)
    for block in blocks:
        alike[block.kind, tuple(layer.features for layer in block.layers)].append(block)
    for own in alike.values():
        for group in (own[start : start + together] for start in range(0, len(own), together)):
            trials.report(f"measuring the sensitivity of {len(blocks)} blocks of layers")
            error = _squared_error(trials, floats.overriding({it.name: plan.of(it) for it in group}), cases)
            yield from ((block.name, error / len(group)) for block in group)


def _squared_error(trials: Trials, plan: Plan, cases: Sequence[Path]) -> float:
    """Relative, and summed over the outputs. The errors of separate layers add up in it."""
    with tolerated("Measuring a block's sensitivity", but=(OutOfTime,)):
        model, distance = trials.answering(plan, brief=True), Distance()
        for case in trials.read(cases):
            distance.add(case, answer_of(model, case))
        return sum((figure.value or 0) ** 2 for figure in distance.relative_errors())
    return 1e9  # A block that breaks the file is raised before any other.
