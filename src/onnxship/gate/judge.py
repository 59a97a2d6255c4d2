"""The gate: run a model on the cases, and say whether its answers are close enough."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from pydantic import BaseModel

from onnxship.core import progress
from onnxship.core.errors import OnnxshipError, first_line
from onnxship.core.manifest import Figure, Outcome
from onnxship.core.tensors import Model, Tensors
from onnxship.gate.budget import Budget, drop_figure
from onnxship.gate.cases import MODES, PROBES, Case, Cases, Group, read_case
from onnxship.gate.distance import Distance, WrongAnswer
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.observations import IN_MODES, Observations
from onnxship.gate.thumbnails import thumbnail
from onnxship.gate.verdict import decide, main_figure, proof_of
from onnxship.gate.wording import describe

MOST_REASONS = 2
MOST_CHANGES = 200
FOR_LOSSY_FILES: tuple[Group, ...] = ("held-out-batch", "held-out-long")
FOR_EXACT_FILES: tuple[Group, ...] = ("tuning", "beyond")


class Change(BaseModel):
    """A held-out row whose answer changed. It quotes the user's data, so it is never published."""

    where: str
    raw: dict[str, str]
    before: str
    after: str
    picture: str = ""
    """A JPEG in base64."""


@dataclass(frozen=True)
class Measured:
    """How far a model's answers are from PyTorch's. No budget has been applied to these figures."""

    fidelity: list[Figure]
    """The measure's figures, the main one first."""
    errors: list[Figure]
    """The differences between the outputs, whatever they mean."""
    on_labels: list[Figure]
    changes: list[Change]


@dataclass(frozen=True)
class Finding:
    figures: list[Figure] = field(default_factory=list)
    reason: str | None = None
    """Why the model fails. None if it passes or is unproven."""
    changes: list[Change] = field(default_factory=list)

    @classmethod
    def of(cls, figures: list[Figure]) -> Finding:
        if decide(figures) != "failed":
            return cls(figures)
        missed = [describe(figure) for figure in figures if not figure.passed]
        return cls(figures, "; ".join(missed[:MOST_REASONS]) or "no samples were compared")

    @property
    def outcome(self) -> Outcome:
        return "failed" if self.reason else decide(self.figures)


def probe(model: Model, cases: Cases) -> Finding:
    """A quick look at a float graph, on the untraced shapes only."""
    distance = Distance()
    try:
        for case in map(read_case, cases.paths(*PROBES, "beyond")):
            distance.add(case, answer_of(model, case))
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    return Finding.of(distance.float_errors())


def judge(model: Model, cases: Cases, measure: Measure, budget: Budget | None) -> Finding:
    """Measure the model, and hold it to the budget. Without one, the tolerance of floats applies."""
    return hold_to(budget, partial(measure_model, model, cases, measure), cases, measure)


def hold_to(
    budget: Budget | None, measuring: Callable[..., Measured], cases: Cases, measure: Measure
) -> Finding:
    """`measuring` is `measure_model` with its model, or gives what that found in an earlier run."""
    try:
        found = measuring(lossy=budget is not None)
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    if budget is None:
        # With beams or timestamps, one tie can change all that follows. So int8's budget holds there.
        in_modes = Budget(measure.limits, {}).checks(it for it in found.fidelity if it.feeding in IN_MODES)
        figures = [*found.errors, found.fidelity[0], *in_modes, *found.on_labels]
    else:
        drops = [drop_figure(metric, metric.reference) for metric in found.on_labels]
        figures = budget.checks([*found.fidelity, *found.errors, *found.on_labels, *drops])
        _add_proof(figures, budget, cases)
    return replace(Finding.of(figures), changes=found.changes)


def measure_model(
    model: Model,
    cases: Cases,
    measure: Measure,
    *,
    lossy: bool,
    title: str = "",
    modes: Sequence[Group] = MODES,
) -> Measured:
    """Run the probes and the held-out rows. Raises `WrongAnswer` for one that cannot be measured.

    A lossy file gets the rows in batches and at full length too. An exact one is tuned on nothing, so it gets
    the tuning rows.
    """
    if not cases.paths("held-out"):
        raise WrongAnswer("no samples were compared")
    paths = cases.paths(*PROBES, "held-out", *(FOR_LOSSY_FILES if lossy else FOR_EXACT_FILES), *modes)
    distance, observations = Distance(), Observations(measure)
    changes: list[Change] = []
    scores: dict[LabelMetric, list[tuple[Counts, Counts]]] = defaultdict(list)
    for case in map(read_case, progress.track(paths, title)):
        answer, group, truth = answer_of(model, case), case.header.group, case.header.truth
        actual = answer if group in MODES else distance.add(case, answer)
        if group != "tuning":
            observations.add(case, actual)
        if group == "held-out":
            before, after = (measure.in_words(side, truth) for side in (case.expected, actual))
            if before != after and len(changes) < MOST_CHANGES:
                row = case.header.model_dump(include={"where", "raw"})
                changes.append(Change(**row, before=before, after=after, picture=thumbnail(case.inputs)))
            ours = measure.scores(actual, truth)
            for metric, theirs in measure.scores(case.expected, truth).items():
                scores[metric].append((theirs, ours[metric]))
    return Measured(
        fidelity=observations.figures(),
        errors=distance.relative_errors() if lossy else distance.float_errors(),
        on_labels=[
            it for metric, rows in scores.items() for it in label_figures(metric, rows, measure.output)
        ],
        changes=changes,
    )


def answer_of(model: Model, case: Case) -> Tensors:
    try:
        return model(case.inputs | case.origin)
    except OnnxshipError:
        raise
    except Exception as error:
        raise WrongAnswer(f"it does not run on {case.shape}: {first_line(error)}") from error


def _add_proof(figures: list[Figure], budget: Budget, cases: Cases) -> None:
    """A whole embedding table needs none: there are no other inputs."""
    main, evidence = main_figure(figures), cases.evidence
    if main and main.passed and not (evidence and evidence.exhaustive):
        synthetic = bool(evidence and evidence.synthetic)
        main.proof = proof_of(main, budget, len(cases.paths("held-out")), synthetic=synthetic)


def label_figures(metric: LabelMetric, rows: list[tuple[Counts, Counts]], output: str) -> list[Figure]:
    """A metric on labels, if the rows allow it. Each row has the reference's counts, and then the file's."""
    theirs, ours = np.array(rows, dtype=float).swapaxes(0, 1)
    if not (count := metric.count(ours)):
        return []
    figure = Figure(
        name=metric.name,
        output=output,
        value=metric.compute(ours),
        reference=metric.compute(theirs),
        higher_is_better=metric.higher_is_better,
        interval=metric.interval(ours),
        count=count,
        unit=metric.unit,
    )
    return [figure]
