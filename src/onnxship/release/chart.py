"""Where files, or the candidates of a search, lie in the report's charts of speed against loss."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from onnxship.core.manifest import Figure, GraphRecord, Trial
from onnxship.core.variants import VARIANTS
from onnxship.gate.verdict import main_figure

LEFT, RIGHT, TOP, BOTTOM = 60, 380, 24, 204
# A candidate that uses more of the budget than this is drawn at the top.
MOST_BUDGETS = 2
LINE_HEIGHT, LABEL_WIDTH = 14, 52


class Point(NamedTuple):
    label: str
    x: float
    y: float
    chosen: bool
    lift: float = 0
    """How far its label is moved up, to be clear of the others."""


@dataclass(frozen=True)
class Chart:
    """Speed runs to the right, and the share of the budget upwards."""

    points: list[Point]
    speed_ticks: dict[str, float]
    budget_ticks: dict[str, float]
    limit: float
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def chart_of_files(graph: GraphRecord, reference: str) -> Chart | None:
    """A file that missed is not timed, and so has no place."""
    plain = graph.variants[0].timing
    if plain is None:
        return None
    files = (
        Point(
            verdict.variant,
            plain.p50_ms / verdict.timing.p50_ms,
            _budget_used(main_figure(verdict.figures)) if VARIANTS[verdict.variant].lossy else 0,
            verdict.file == graph.recommended,
        )
        for verdict in graph.variants
        if verdict.timing
    )
    return _placed([*files, Point(reference, plain.p50_ms / graph.pytorch.p50_ms, 0, False)])


def chart_of_trials(trials: list[Trial]) -> Chart | None:
    """Each is labelled with its line in the table below the chart."""
    return _placed(
        Point(str(number), trial.speedup, trial.budget_used, trial.chosen)
        for number, trial in enumerate(trials, start=1)
        if trial.speedup and trial.budget_used is not None
    )


def _budget_used(figure: Figure | None) -> float:
    if figure is None or figure.value is None or figure.limit is None:
        return 0
    ideal = 0 if figure.at_least is None else 1
    return max((figure.value - ideal) / (figure.limit - ideal), 0) if figure.limit != ideal else 0


def _placed(measured: Iterable[Point]) -> Chart | None:
    if not (given := list(measured)):
        return None
    fastest = math.ceil(2.2 * max(1, *(point.x for point in given))) / 2
    highest = MOST_BUDGETS if any(point.y > 1 for point in given) else 1.25

    def x(speedup: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * speedup / fastest, 1)

    def y(used: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * min(used, highest) / highest, 1)

    points: list[Point] = []
    for point in (it._replace(x=x(it.x), y=y(it.y)) for it in given):
        near = [it for it in points if abs(it.x - point.x) < LABEL_WIDTH]
        while any(abs(it.y - it.lift - point.y + point.lift) < LINE_HEIGHT for it in near):
            point = point._replace(lift=point.lift + (LINE_HEIGHT if point.y > y(1) else -LINE_HEIGHT))
        points.append(point)
    step = 0.5 * math.ceil(fastest / 2.5)
    return Chart(
        points=points,
        speed_ticks={f"{n * step:g}x": x(n * step) for n in range(int(fastest / step) + 1)},
        budget_ticks={f"{n / 2:.0%}": y(n / 2) for n in range(int(2 * highest) + 1)},
        limit=y(1),
    )
