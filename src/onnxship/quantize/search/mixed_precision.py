"""The rungs between a recipe that misses and a more faithful one, which its most sensitive blocks get."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnxship.core.errors import tolerated
from onnxship.core.manifest import Sensitivity
from onnxship.gate.distance import Distance
from onnxship.gate.judge import answer_of
from onnxship.quantize.recipes.precisions import Plan, stored_bytes
from onnxship.quantize.search.starting_plans import FLOAT
from onnxship.quantize.search.trials import Attempt, OutOfTime, Trials

if TYPE_CHECKING:
    from onnxship.quantize.recipes.layers import Block
    from onnxship.quantize.recipes.quantizer import Quantizer

# The work is set by the model's size and not by the clock, so that a busy machine finds the same blocks.
MOST_MEASUREMENTS, MOST_ROWS, MULTIPLICATIONS_FOR_ONE = 64, 8, 1.5e10
# A rung leaves at most this share of the squared error of the one below it.
STEP = 0.6


def sensitivities(trials: Trials, base: Attempt, toward: Plan, *, by_size: bool) -> list[Sensitivity]:
    """The blocks that the two plans differ in, those with the most error for the least saving first.

    Padding can make other blocks sensitive, so a recipe that misses in batches is measured on one.
    """
    in_batches = base.forecast.figure is not None and base.forecast.figure.feeding == "in batches"

    def ranked() -> list[Sensitivity]:
        quantizer, rows = trials.bench.quantizer, trials.bench.scoring_rows
        work = {name: _multiplications(quantizer, block) for name, block in quantizer.blocks.items()}
        count = max(2, min(int(MULTIPLICATIONS_FOR_ONE / sum(work.values())), MOST_ROWS))
        cases = trials.bench.cases.paths("tuning-batch")[:1] if in_batches else rows[:count]
        blocks = [block for block in quantizer.blocks.values() if base.plan.of(block) != toward.of(block)]
        errors = dict(_errors(trials, base.plan, blocks, cases))
        savings = {block.name: block.size if by_size else work[block.name] for block in blocks}
        error, saving = sum(errors.values()) or 1, sum(savings.values())
        found = [
            Sensitivity(block=it, harm=errors[it] / error, saving=savings[it] / saving) for it in savings
        ]
        return sorted(found, key=lambda entry: entry.harm / entry.saving, reverse=True)

    inputs = [toward, by_size, in_batches, trials.graph.behind]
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
        growth = stored_bytes(block, toward.of(block)) - stored_bytes(block, base.of(block))
        if entry.harm and growth <= room:
            plan, room, error = (
                plan.overriding({block.name: toward.of(block)}),
                room - growth,
                error - entry.harm,
            )
            if error <= STEP * error_below:
                plans.append(plan)
                error_below = error
    return plans if plan in (base, *plans) else [*plans, plan]


def _multiplications(quantizer: Quantizer, block: Block) -> float:
    """In a case of the usual size."""
    seen = quantizer.calibration.blocks.get(block.name)
    return block.size / 4 * (seen.positions if seen else 1)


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
