"""Mixed precision: when a recipe misses the budget, its most sensitive blocks get a higher precision."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from onnxship.core.manifest import Sensitivity
from onnxship.quantize.recipes.layers import Block
from onnxship.quantize.recipes.precisions import BLOCK_KINDS, Plan, Precision, stored_bytes
from onnxship.quantize.search.starting_plans import FLOAT, renamed
from onnxship.quantize.search.trials import Attempt, Trials

FEWEST_ROWS, MOST_ROWS = 2, 12
SHARE_OF_THE_TIME = 0.4
MOST_TRIES = 5
CLOSE_ENOUGH = 0.88


def rank_blocks(trials: Trials, plan: Plan, to: Precision, *, by_size: bool) -> list[Sensitivity]:
    """The blocks that are below `to`, those with the most error for the least saving first."""
    quantizer = trials.quantizer
    blocks = [
        block
        for block in quantizer.blocks.values()
        if plan.of(block) not in (to, Precision.FLOAT) and (block.kind in BLOCK_KINDS or not to.in_blocks)
    ]
    if not blocks:
        return []

    def saving(block: Block) -> float:
        seen = None if by_size else quantizer.calibration.blocks.get(block.name)
        return block.size * (seen.positions if seen else 1)

    errors, total = _block_errors(trials, plan, blocks), sum(map(saving, blocks))
    whole = sum(errors) or 1
    ranked = [
        Sensitivity(block=block.name, harm=error / whole, saving=saving(block) / total)
        for block, error in zip(blocks, errors, strict=True)
    ]
    return sorted(ranked, key=lambda block: block.harm / block.saving, reverse=True)


def keep_fewest_precise(
    trials: Trials, missed: Attempt, ranked: list[Sensitivity], to: Precision, most_bytes: float = math.inf
) -> None:
    """Narrow down how many of `ranked` need `to`. The error that is left predicts where to look."""
    ranked = list(_within_size(trials, missed, ranked, to, most_bytes))
    left = [max(1 - removed, 1e-9) for removed in accumulate((entry.harm for entry in ranked), initial=0.0)]
    tightest = missed.forecast and missed.forecast.figure
    limit = trials.graph.measure.limits.get(tightest.name) if tightest else None
    power = 1 if limit and limit.squared else 0.5
    low, high, latest = 0, len(ranked) + 1, (0, missed.used)
    for _ in range(MOST_TRIES):
        if high - low <= 1:
            return
        count, used = latest
        fitting = (n for n in range(low + 1, high) if used * (left[n] / left[count]) ** power <= 0.95)
        count = next(fitting, high - 1) if math.isfinite(used) else high - 1
        plan = missed.plan.overriding({entry.block: to for entry in ranked[:count]})
        attempt = trials.attempt(renamed(plan, trials.quantizer.blocks.values()))
        forecast = trials.scored(attempt)
        if forecast.fits and forecast.used >= CLOSE_ENOUGH:
            return
        low, high = (low, count) if forecast.fits else (count, high)
        latest = count, forecast.used


def _within_size(
    trials: Trials, missed: Attempt, ranked: list[Sensitivity], to: Precision, most_bytes: float
) -> Iterator[Sensitivity]:
    """A block that would be too large at that precision leaves the room to those after it."""
    size: float = missed.size
    for entry in ranked:
        block = trials.quantizer.blocks[entry.block]
        growth = stored_bytes(block, to) - stored_bytes(block, missed.plan.of(block))
        if size + growth <= most_bytes:
            size += growth
            yield entry


def _block_errors(trials: Trials, plan: Plan, blocks: list[Block]) -> list[float]:
    """Each block's error when it alone is quantized.

    When time is short, fewer rows are used, and then neighbours of one shape are measured together.
    """
    tuning = trials.cases.paths("tuning")
    alone = replace(FLOAT, gptq=plan.gptq, passes=plan.passes)
    started = time.monotonic()
    trials.error(alone.overriding({blocks[0].name: plan.of(blocks[0])}), tuning[-1:])
    once = time.monotonic() - started
    trials.error(alone.overriding({blocks[-1].name: plan.of(blocks[-1])}), tuning[-3:])
    per_row = max((time.monotonic() - started - 2 * once) / 2, once / 50)
    allowed = SHARE_OF_THE_TIME * max(trials.seconds_left, 1)
    rows = int(np.clip((allowed / len(blocks) - once) / per_row, FEWEST_ROWS, MOST_ROWS))
    together = math.ceil(len(blocks) * (once + (rows - 1) * per_row) / allowed)

    alike: dict[object, list[Block]] = defaultdict(list)
    for block in blocks:
        alike[block.kind, tuple(layer.features for layer in block.layers)].append(block)
    errors: dict[str, float] = {}
    for group in (
        own[start : start + together] for own in alike.values() for start in range(0, len(own), together)
    ):
        trials.report(f"measuring the sensitivity of {len(blocks)} blocks of layers")
        error = trials.error(
            alone.overriding({block.name: plan.of(block) for block in group}), tuning[-rows:]
        )
        errors |= {block.name: error / len(group) for block in group}
    return [errors[block.name] for block in blocks]
