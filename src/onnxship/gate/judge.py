"""The gate: run a model on the cases, and say whether its answers are close enough."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from onnxship import progress
from onnxship.errors import first_line
from onnxship.gate.budget import Budget
from onnxship.gate.cases import PROBES, Case, Cases, Tensors, read_case
from onnxship.gate.distance import Distance, WrongAnswer
from onnxship.gate.measures.base import Counts, Measure
from onnxship.gate.statistics import beyond_chance
from onnxship.gate.wording import describe
from onnxship.manifest import Figure

Model = Callable[[Tensors], Tensors]
MOST_REASONS = 2


@dataclass(frozen=True)
class Finding:
    figures: list[Figure] = field(default_factory=list)
    reason: str | None = None
    """Why the model fails. None if it passes."""

    @classmethod
    def of(cls, figures: list[Figure]) -> Finding:
        if not any(figure.is_check for figure in figures):
            return cls(figures, "no samples were compared")
        missed = [describe(figure) for figure in figures if not figure.passed]
        return cls(figures, "; ".join(missed[:MOST_REASONS]) or None)


def probe(model: Model, cases: Cases) -> Finding:
    """A quick look at a float graph, on the untraced shapes only."""
    distance = Distance()
    try:
        for case in map(read_case, cases.paths(*PROBES)):
            distance.add(case, _answer(model, case))
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    return Finding.of(distance.float_errors())


def judge(model: Model, cases: Cases, measure: Measure, budget: Budget | None, *, title: str = "") -> Finding:
    """The verdict on the held-out rows and the probes. Without a budget, the float tolerance applies."""
    if not cases.paths("held-out"):
        return Finding(reason="no samples were compared")
    distance = Distance()
    observations = []
    scores: list[tuple[Counts | None, Counts | None]] = []
    try:
        for path in progress.track(cases.paths(*PROBES, "held-out"), title):
            case = read_case(path)
            actual = distance.add(case, _answer(model, case))
            if case.header.group == "held-out":
                truth = case.header.truth
                observations.append(measure.observe(case.expected, actual, truth))
                scores.append((measure.score(case.expected, truth), measure.score(actual, truth)))
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    fidelity = measure.figures(observations)
    if budget is None:
        return Finding.of([*distance.float_errors(), fidelity[0], *_on_labels(measure, scores, None)])
    figures = [budget.bind(figure) for figure in (*fidelity, *distance.relative_errors())]
    return Finding.of([*figures, *_on_labels(measure, scores, budget)])


def _answer(model: Model, case: Case) -> Tensors:
    try:
        return model(case.inputs)
    except Exception as error:
        raise WrongAnswer(f"it does not run on {case.shape}: {first_line(error)}") from error


def _on_labels(
    measure: Measure, scores: Iterable[tuple[Counts | None, Counts | None]], budget: Budget | None
) -> list[Figure]:
    """The task's own metric and, under a budget, how far it fell from PyTorch's."""
    labelled = [pair for pair in scores if pair[0] is not None]
    if not labelled:
        return []
    theirs, ours = np.array(labelled, dtype=float).swapaxes(0, 1)
    metric = measure.label_metric
    figure = Figure(
        name=metric.name,
        output=measure.output,
        value=metric.compute(ours),
        reference=metric.compute(theirs),
        interval=metric.interval(ours),
        count=len(labelled),
        unit="rows",
    )
    if budget is None:
        return [figure]
    better, worse = (theirs, ours) if metric.higher_is_better else (ours, theirs)
    fall = metric.compute(better) - metric.compute(worse)
    drop = Figure(name="metric_drop", output=measure.output, value=fall, count=len(labelled), unit="rows")
    if budget.bind(drop).passed or beyond_chance(metric.compute, better, worse):
        return [figure, budget.bind(drop)]
    return [figure, drop.model_copy(update={"note": "the rows are too few to tell this fall from chance"})]
