"""The gate: run a model on the cases, and say whether its answers are close enough."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel

from onnxship.core import progress
from onnxship.core.errors import OnnxshipError, first_line
from onnxship.core.manifest import Feeding, Figure, Outcome
from onnxship.core.tensors import Model, Tensors
from onnxship.gate.budget import Budget, drop_figure
from onnxship.gate.cases import HARDER, MODES, ON_HARDER_INPUTS, PROBES, Case, Cases, Group, read_case
from onnxship.gate.distance import Distance, WrongAnswer
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.gate.verdict import decide, main_figure, proof_of
from onnxship.gate.wording import describe

MOST_REASONS = 2
MOST_CHANGES, THUMBNAIL_SIDE = 200, 160
FOR_LOSSY_FILES: tuple[Group, ...] = ("held-out-batch", *(it.held_out for it in HARDER.values()))
FOR_EXACT_FILES: tuple[Group, ...] = ("tuning", "beyond")
FEEDINGS: dict[Group, Feeding] = {
    "held-out": "alone",
    "held-out-batch": "in batches",
    "tuning": "alone",
    "tuning-batch": "in batches",
    **{group: it.feeding for it in HARDER.values() for group in (it.held_out, it.tuning)},
    "beams": "with beam search",
    "timestamps": "with timestamps",
    "long-audio": "on long audio",
}
IN_MODES = tuple(FEEDINGS[group] for group in MODES)
ON_FEW_INPUTS: tuple[Feeding, ...] = (*ON_HARDER_INPUTS, *IN_MODES)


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
    def of(cls, figures: list[Figure]) -> Self:
        if decide(figures) != "failed":
            return cls(figures)
        missed = [describe(figure) for figure in figures if not figure.passed]
        return cls(figures, "; ".join(missed[:MOST_REASONS]) or "no samples were compared")

    @property
    def outcome(self) -> Outcome:
        return "failed" if self.reason else decide(self.figures)


class Observations:
    """Takes the answers case by case. The rows in the batches must come in the order of the rows alone."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._seen: dict[Feeding, list[Any]] = defaultdict(list)

    def add(self, case: Case, actual: Tensors) -> None:
        """`actual` is without padding. A probe is no row, and is passed over."""
        if feeding := FEEDINGS.get(case.header.group):
            self._seen[feeding] += [self._measure.observe(*row) for row in case.by_row(actual)]

    def figures(self) -> list[Figure]:
        """Those of the rows alone come first."""
        alone = self._seen["alone"]
        found: dict[Feeding, list[Figure]] = {"alone": self._measure.figures(alone)}
        if batched := self._seen["in batches"]:
            found["in batches"] = self._measure.in_batches(batched, alone)
        for few in filter(self._seen.get, ON_FEW_INPUTS):
            measured = self._measure.on_few_inputs(self._seen[few], alone)
            found[few] = [figure for figure in measured if figure.value is not None]
        return [it.model_copy(update={"feeding": feeding}) for feeding, own in found.items() for it in own]


def probe(model: Model, cases: Cases) -> Finding:
    """A quick look at a float graph, on the untraced shapes only."""
    try:
        return Finding.of(distance_on(model, cases.paths(*PROBES, "beyond")).float_errors())
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))


def distance_on(model: Model, paths: Iterable[Path]) -> Distance:
    """The cases count as one group, since a single answer may have too few values to measure."""
    distance = Distance()
    for case in map(read_case, paths):
        case.header.group = "held-out"
        distance.add(case, answer_of(model, case))
    return distance


def judge(model: Model, cases: Cases, measure: Measure, budget: Budget | None) -> Finding:
    """Measure the model, and hold it to the budget. Without one, the tolerance of floats applies."""
    measuring = partial(measure_model, model, cases, measure, lossy=budget is not None)
    return hold_to(budget, measuring, cases, measure)


def hold_to(
    budget: Budget | None, measuring: Callable[[], Measured], cases: Cases, measure: Measure
) -> Finding:
    """`measuring` is `measure_model` with its arguments, or gives what that found in an earlier run."""
    try:
        found = measuring()
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    if budget is None:
        # With beams or timestamps, one tie can change all that follows. So int8's budget holds there.
        in_modes = Budget(measure.limits, {}).checks(it for it in found.fidelity if it.feeding in IN_MODES)
        figures = [*found.errors, found.fidelity[0], *in_modes, *found.on_labels]
    else:
        drops = [drop_figure(metric, metric.reference) for metric in found.on_labels]
        figures = budget.checks([*found.fidelity, *found.errors, *found.on_labels, *drops])
        if (main := main_figure(figures)) and main.passed:
            main.proof = proof_of(main, budget, cases)
    return replace(Finding.of(figures), changes=found.changes)


def measure_model(
    model: Model,
    cases: Cases,
    measure: Measure,
    *,
    lossy: bool,
    title: str = "",
    but: Collection[str] = (),
) -> Measured:
    """Run the probes and the held-out rows. Raises `WrongAnswer` for one that cannot be measured.

    A lossy file gets the rows in batches and the harder inputs too. An exact one is tuned on nothing, so it
    gets the tuning rows.
    """
    if not cases.paths("held-out"):
        raise WrongAnswer("no samples were compared")
    more = *(FOR_LOSSY_FILES if lossy else FOR_EXACT_FILES), *MODES
    paths = cases.paths(*PROBES, "held-out", *(group for group in more if group not in but))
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
    on_labels = []
    for metric, rows in scores.items():
        pytorchs, files = np.array(rows, dtype=float).swapaxes(0, 1)
        if metric.count(files):
            figure = metric.figure(files, measure.output)
            figure.reference = metric.value(pytorchs)
            figure.interval = metric.interval(files) if metric.has_interval else None
            on_labels.append(figure)
    errors = distance.relative_errors() if lossy else distance.float_errors()
    return Measured(observations.figures(), errors, on_labels, changes)


def answer_of(model: Model, case: Case) -> Tensors:
    try:
        return model(case.inputs | case.origin)
    except OnnxshipError:
        raise
    except Exception as error:
        raise WrongAnswer(f"it does not run on {case.shape}: {first_line(error)}") from error


def thumbnail(inputs: Tensors) -> str:
    """A JPEG in base64, or nothing for other inputs. Normalised pixels are stretched over 0 to 255."""
    pixels = inputs.get("pixel_values", inputs.get("source/pixel_values"))
    if pixels is None or pixels.ndim != 4 or pixels.shape[1] != 3:
        return ""
    stretched = np.interp(pixels[0], (pixels[0].min(), pixels[0].max()), (0, 255))
    picture = Image.fromarray(stretched.astype(np.uint8).transpose(1, 2, 0))
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    picture.save(file := BytesIO(), "JPEG")
    return b64encode(file.getvalue()).decode()
