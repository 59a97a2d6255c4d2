"""Where each candidate of a search lies in the report's chart of speed against quality."""

import math
from dataclasses import dataclass

from onnxship.core.manifest import Trial

LEFT, RIGHT, TOP, BOTTOM = 64, 740, 16, 276
BUDGET_TICKS = (0.1, 0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Point:
    number: int
    """The candidate's line in the table below the chart."""
    x: float
    y: float
    trial: Trial


@dataclass(frozen=True)
class Chart:
    """Speed runs to the right. The share of the budget runs upwards, on a logarithmic scale."""

    points: list[Point]
    speed_ticks: dict[str, float]
    budget_ticks: dict[str, float]
    limit: float
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def chart_of(trials: list[Trial]) -> Chart | None:
    placed = [
        (number, trial.speedup, trial.budget_used, trial)
        for number, trial in enumerate(trials, start=1)
        if trial.speedup and trial.budget_used is not None
    ]
    if not placed:
        return None
    fastest = math.ceil(2.1 * max(1, *(speedup for _, speedup, _, _ in placed))) / 2

    def x(speedup: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * speedup / fastest, 1)

    def y(used: float) -> float:
        least, most = BUDGET_TICKS[0], BUDGET_TICKS[-1]
        return round(BOTTOM - (BOTTOM - TOP) * math.log(min(max(used, least), most) / least, most / least), 1)

    step = 0.5 * math.ceil(fastest / 4)
    return Chart(
        points=[Point(number, x(speedup), y(used), trial) for number, speedup, used, trial in placed],
        speed_ticks={f"{n * step:g}x": x(n * step) for n in range(int(fastest / step) + 1)},
        budget_ticks={f"{tick:.0%}": y(tick) for tick in BUDGET_TICKS},
        limit=y(1),
    )
