"""The gate: run a model on the cases, and say whether its answers are close enough."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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


def judge(
    model: Model,
    cases: Cases,
    measure: Measure,
    budget: Budget | None,
    *,
    title: str = "",
    modes: Sequence[Group] = MODES,
) -> Finding:
    """The verdict on the probes and the held-out rows: alone, in batches and at full length.

    Without a budget, the float tolerance applies. An exact file is tuned on nothing, so every row counts.
    """
    if not cases.paths("held-out"):
        return Finding(reason="no samples were compared")
    paths = cases.paths(*PROBES, "held-out", *(FOR_LOSSY_FILES if budget else FOR_EXACT_FILES), *modes)
    distance, observations = Distance(), Observations(measure)
    changes: list[Change] = []
    scores: dict[LabelMetric, list[tuple[Counts, Counts]]] = defaultdict(list)
    try:
        for path in progress.track(paths, title):
            case = read_case(path)
            answer = answer_of(model, case)
            actual = answer if case.header.group in MODES else distance.add(case, answer)
            if case.header.group != "tuning":
                observations.add(case, actual)
            if case.header.group == "held-out":
                truth = case.header.truth
                before, after = (measure.in_words(side, truth) for side in (case.expected, actual))
                if before != after and len(changes) < MOST_CHANGES:
                    row = case.header.model_dump(include={"where", "raw"})
                    changes.append(Change(**row, before=before, after=after, picture=thumbnail(case.inputs)))
                ours = measure.scores(actual, truth)
                for metric, theirs in measure.scores(case.expected, truth).items():
                    scores[metric].append((theirs, ours[metric]))
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    fidelity = observations.figures()
    on_labels = [it for metric, rows in scores.items() for it in _on_labels(metric, rows, measure.output)]
    if budget is None:
        # With beams or timestamps, one tie can change all that follows. So int8's budget holds there.
        in_modes = Budget(measure.limits, {}).checks(it for it in fidelity if it.feeding in IN_MODES)
        figures = [*distance.float_errors(), fidelity[0], *in_modes, *on_labels]
    else:
        drops = [drop_figure(metric, metric.reference) for metric in on_labels]
        figures = budget.checks([*fidelity, *distance.relative_errors(), *on_labels, *drops])
        _add_proof(figures, budget, cases)
    return replace(Finding.of(figures), changes=changes)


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


def _on_labels(metric: LabelMetric, rows: list[tuple[Counts, Counts]], output: str) -> list[Figure]:
    """A metric on labels beside PyTorch's, if the rows allow it."""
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
