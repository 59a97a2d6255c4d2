"""Mixed precision: when a recipe misses the budget, its most sensitive blocks get a more faithful one's."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from onnxship.core.manifest import Sensitivity
from onnxship.quantize.recipes.layers import Block
from onnxship.quantize.recipes.precisions import Plan, stored_bytes
from onnxship.quantize.search.starting_plans import FLOAT, renamed
from onnxship.quantize.search.trials import Attempt, Trials

# The work is set by the model's size and not by the clock, so that a busy machine finds the same blocks.
MOST_MEASUREMENTS, MOST_ROWS, MULTIPLICATIONS_FOR_ONE = 64, 8, 1.5e10
MOST_TRIES = 4
# A try aims a little below its goal, and one that lands this close under the goal ends the narrowing.
AIM, CLOSE_ENOUGH = 0.95, 0.85


class MixedPrecision:
    """The plans between `base` and `toward`. They take the blocks in the order of `ranked`."""

    def __init__(
        self, trials: Trials, base: Attempt, toward: Plan, *, most_bytes: float | None = None
    ) -> None:
        """With `most_bytes`, what a block saves is counted in bytes. Otherwise it is counted in work."""
        self._trials, self._base, self._toward = trials, base, toward
        self._by_size, self._tried = most_bytes is not None, {0: base}
        self.ranked = self._ranked()
        self._movable = list(self._within_size(most_bytes or math.inf))

    def narrow_to(self, goal: float) -> None:
        """Look for the fewest blocks that bring the use of the budget down to `goal`."""
        for _ in range(MOST_TRIES):
            enough = [count for count, attempt in self._tried.items() if attempt.used <= goal]
            high = min(enough, default=len(self._movable) + 1)
            if high == 0 or (enough and self._tried[high].used >= CLOSE_ENOUGH * goal):
                return
            low = max(count for count in self._tried if count < high)
            if high - low == 1:
                return
            fitting = (count for count in range(low + 1, high) if self._predicted(count, low) <= AIM * goal)
            self._try(next(fitting, (low + high) // 2 if enough else high - 1))

    def _predicted(self, count: int, known: int) -> float:
        """The use of the budget falls with the error that is left, or with its root."""
        left = [max(1 - gone, 1e-9) for gone in accumulate((it.harm for it in self._movable), initial=0.0)]
        tightest = self._trials.scored(self._tried[known]).figure
        limit = self._trials.graph.measure.limits.get(tightest.name) if tightest else None
        return self._tried[known].used * (left[count] / left[known]) ** (
            1 if limit and limit.squared else 0.5
        )

    def _try(self, count: int) -> None:
        blocks = self._trials.quantizer.blocks
        moved = {entry.block: self._toward.of(blocks[entry.block]) for entry in self._movable[:count]}
        self._tried[count] = self._trials.attempt(renamed(self._base.plan.overriding(moved), blocks.values()))
        self._trials.scored(self._tried[count])
        self._trials.timed(self._tried[count])

    def _within_size(self, most_bytes: float) -> Iterator[Sensitivity]:
        """A block that would be too large at the higher precision leaves the room to those after it."""
        size: float = self._base.size
        for entry in self.ranked:
            block = self._trials.quantizer.blocks[entry.block]
            growth = stored_bytes(block, self._toward.of(block)) - stored_bytes(
                block, self._base.plan.of(block)
            )
            if size + growth <= most_bytes:
                size += growth
                yield entry

    def _ranked(self) -> list[Sensitivity]:
        """The blocks that the two plans differ in, those with the most error for the least saving first."""
        every = self._trials.quantizer.blocks.values()
        blocks = [block for block in every if self._base.plan.of(block) != self._toward.of(block)]
        errors = self._errors(blocks)
        savings = {
            block.name: block.size if self._by_size else self._multiplications(block) for block in blocks
        }
        error, saving = sum(errors.values()) or 1, sum(savings.values())
        ranked = [
            Sensitivity(block=it, harm=errors[it] / error, saving=savings[it] / saving) for it in savings
        ]
        return sorted(ranked, key=lambda entry: entry.harm / entry.saving, reverse=True)

    def _multiplications(self, block: Block) -> float:
        """In a case of the usual size."""
        seen = self._trials.quantizer.calibration.blocks.get(block.name)
        return block.size / 4 * (seen.positions if seen else 1)

    def _errors(self, blocks: list[Block]) -> dict[str, float]:
        """Each block's error when it alone is quantized. Among very many, neighbours share a measurement."""
        plan, cases = self._base.plan, self._cases()
        floats = replace(FLOAT, gptq=plan.gptq, passes=plan.passes)
        together = math.ceil(len(blocks) / MOST_MEASUREMENTS)
        alike: dict[object, list[Block]] = defaultdict(list)
        for block in blocks:
            alike[block.kind, tuple(layer.features for layer in block.layers)].append(block)
        errors: dict[str, float] = {}
        for own in alike.values():
            for group in (own[start : start + together] for start in range(0, len(own), together)):
                self._trials.report(f"measuring the sensitivity of {len(blocks)} blocks of layers")
                error = self._trials.error(floats.overriding({it.name: plan.of(it) for it in group}), cases)
                errors |= {block.name: error / len(group) for block in group}
        return errors

    def _cases(self) -> list[Path]:
        """Padding can make other blocks sensitive, so a recipe that misses in batches is measured on one."""
        trials = self._trials
        if (tightest := trials.scored(self._base).figure) and tightest.feeding == "in batches":
            return trials.cases.paths("tuning-batch")[:1]
        a_row = sum(map(self._multiplications, trials.quantizer.blocks.values()))
        return list(trials.rows[: max(2, min(int(MULTIPLICATIONS_FOR_ONE / a_row), MOST_ROWS))])
