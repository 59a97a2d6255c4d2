"""When a recipe misses the budget: raise the precision of the fewest blocks that bring it back."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from itertools import accumulate
from statistics import median

from onnxship.manifest import Sensitivity
from onnxship.recipes.layers import Block
from onnxship.recipes.precisions import Plan, Precision, stored_bytes
from onnxship.search.recipes import FLOAT
from onnxship.search.trials import Attempt, Trials

FEWEST_ROWS, MOST_ROWS = 1, 12
SHARE_OF_THE_TIME = 0.4
MOST_TRIES = 5
CLOSE_ENOUGH = 0.88


def rank_blocks(trials: Trials, plan: Plan, to: Precision, *, by_size: bool) -> list[Sensitivity]:
    """The blocks that are below `to`, those with the most harm for the least saving first."""
    workshop = trials.workshop
    blocks = [block for block in workshop.blocks.values() if plan.of(block) not in (to, Precision.FLOAT)]

    def saving(block: Block) -> float:
        seen = None if by_size else workshop.calibration.blocks.get(block.name)
        return block.size * (seen.positions if seen else 1)

    harms, total = _harms(trials, plan, blocks), sum(map(saving, blocks))
    whole = sum(harms) or 1
    ranked = [
        Sensitivity(block=block.name, harm=harm / whole, saving=saving(block) / total)
        for block, harm in zip(blocks, harms, strict=True)
    ]
    return sorted(ranked, key=lambda block: block.harm / block.saving, reverse=True)


def raise_fewest(
    trials: Trials, missed: Attempt, ranked: list[Sensitivity], to: Precision, most_bytes: float = math.inf
) -> None:
    """Narrow down how many of `ranked` must be raised. The harm that is left predicts where to look."""
    blocks = [trials.workshop.blocks[entry.block] for entry in ranked]
    growth = accumulate(
        stored_bytes(block, to) - stored_bytes(block, missed.plan.of(block)) for block in blocks
    )
    most = sum(missed.size + added <= most_bytes for added in growth)
    left = [max(1 - removed, 1e-9) for removed in accumulate((entry.harm for entry in ranked), initial=0.0)]
    counted = missed.forecast and missed.forecast.figure and "cosine" not in missed.forecast.figure.name
    power = 0.5 if counted else 1  # A cosine follows the squared error, and the other figures its root.
    low, high, latest = 0, most + 1, (0, missed.used)
    for _ in range(MOST_TRIES):
        if high - low <= 1:
            return
        count, used = latest
        fitting = (n for n in range(low + 1, high) if used * (left[n] / left[count]) ** power <= 0.95)
        count = next(fitting, high - 1) if math.isfinite(used) else high - 1
        attempt = trials.attempt(
            missed.plan.raising(dict.fromkeys((block.name for block in blocks[:count]), to))
        )
        forecast = trials.scored(attempt)
        if forecast.fits and forecast.used >= CLOSE_ENOUGH:
            return
        low, high = (low, count) if forecast.fits else (count, high)
        latest = count, forecast.used


def _harms(trials: Trials, plan: Plan, blocks: list[Block]) -> list[float]:
    """Each block's error when it alone is quantized, on as many rows as a share of the time allows."""
    tuning, rows = trials.cases.paths("tuning"), MOST_ROWS
    alone = replace(FLOAT, compensated=plan.compensated, passes=plan.passes)
    started = time.monotonic()
    trials.harm(alone, tuning[-1:])
    fixed = time.monotonic() - started
    trials.harm(alone, tuning[-3:])
    per_row = max((time.monotonic() - started - 2 * fixed) / 2, 1e-4)
    allowed = SHARE_OF_THE_TIME * trials.seconds_left
    rows = max(FEWEST_ROWS, min(rows, int((allowed / max(len(blocks), 1) - fixed) / per_row)))
    harms: list[float] = []
    for block in blocks:
        trials.report(f"weighing {len(blocks)} blocks of layers")
        if harms and time.monotonic() - started > 1.5 * allowed:
            break
        harms.append(trials.harm(alone.raising({block.name: plan.of(block)}), tuning[-rows:]))
    return harms + [median(harms or [0])] * (len(blocks) - len(harms))
