"""What a file's figures come to: passed, failed or unproven.

Figures within their limits are not enough, since two rows can agree by luck. So the main figure also carries
a `Proof`, which says whether there were enough distinct, real inputs.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from onnxship.core.manifest import Figure, Outcome, Proof
from onnxship.gate.budget import Budget
from onnxship.gate.cases import MOST_TUNING_ROWS, TUNING_SHARE, Cases
from onnxship.gate.statistics import upper_bound

BUDGETS_TO_RULE_OUT = 3
LEAST_INPUTS = 16
"""For a figure that has no bound, or whose units are no separate answers, as a picture's pixels are not."""
LEAST_INPUTS_WITH_A_BOUND = 5
"""Fewer rows cannot show whether the words or tokens of one row err together."""
SEPARATE_ANSWERS = ("rows", "spans", "labels", "masks", "words", "tokens", "boxes")
# A rate within our tightest default, 1%, is proven by a tenth of this.
MOST_UNITS_NEEDED = 3000


def decide(figures: Sequence[Figure]) -> Outcome:
    checks = [figure for figure in figures if figure.is_check]
    if not checks or not all(check.passed for check in checks):
        return "failed"
    return "passed" if all(check.proof.suffices for check in checks if check.proof) else "unproven"


def lacking_proof(figures: Sequence[Figure]) -> tuple[Figure, Proof]:
    """Of an unproven file's figures, the one that makes it so."""
    return next((figure, figure.proof) for figure in figures if figure.proof and not figure.proof.suffices)


def main_figure(figures: Sequence[Figure]) -> Figure | None:
    """The first that has a limit."""
    return next((figure for figure in figures if figure.is_check), None)


def proof_of(main: Figure, budget: Budget, cases: Cases) -> Proof | None:
    """`main` is within its limit on the held-out rows, which are distinct and were each fed alone."""
    if cases.evidence and cases.evidence.exhaustive:
        return None  # As for a whole embedding table: there are no other inputs.
    inputs = len(cases.paths("held-out"))
    real = 0 if cases.evidence and cases.evidence.synthetic else inputs
    return proof_on(inputs, real, main, budget)


def proof_on(inputs: int, real: int, main: Figure, budget: Budget) -> Proof:
    """`main` was measured on so many `inputs`, of which so many are `real`."""
    default = budget.default(main.name)
    if default is None or not budget.limits[main.name].counted:
        return Proof(inputs=real, inputs_needed=LEAST_INPUTS)

    as_error = partial(_as_error, main)
    error, units = as_error(main.value), main.effective_count or main.count
    ruled_out = min(BUDGETS_TO_RULE_OUT * max(as_error(default), as_error(main.limit)), 1)
    tried = np.arange(1, MOST_UNITS_NEEDED)
    units_needed = int(tried[upper_bound(error, tried) <= ruled_out][0])
    return Proof(
        inputs=real,
        inputs_needed=max(math.ceil(units_needed * inputs / units), _least_inputs(main)),
        bound=as_error(float(upper_bound(error, np.array(units)))),
        bound_limit=as_error(ruled_out),
    )


def could_prove(figures: Sequence[Figure]) -> bool:
    """Whether a file without a single error would be proven on the inputs that left this one unproven."""
    figure, proof = lacking_proof(figures)
    if proof.bound_limit is None or proof.inputs < _least_inputs(figure):
        return False
    return bool(upper_bound(0, np.array(figure.count)) <= _as_error(figure, proof.bound_limit))


def rows_needed(proof: Proof) -> int:
    """How many rows leave enough held-out ones once the tuning rows are taken, rounded up to tens."""
    tuning = min(math.ceil(proof.inputs_needed / (TUNING_SHARE - 1)), MOST_TUNING_ROWS)
    return math.ceil((proof.inputs_needed + tuning) / 10) * 10


def _least_inputs(rate: Figure) -> int:
    return LEAST_INPUTS_WITH_A_BOUND if rate.unit in SEPARATE_ANSWERS else LEAST_INPUTS


def _as_error(figure: Figure, rate: float | None) -> float:
    """A rate of agreement as one of error, and back."""
    assert rate is not None
    return rate if figure.at_least is None else 1 - rate
