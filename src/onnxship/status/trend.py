"""One figure over a model's releases, as a small chart.

Only readings that compare with the live release's are joined. Those from other rows or another machine
stand apart, so that a change of either never looks like a change of the model.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from onnxship.release.readings import Reading
from onnxship.status.record import ModelStatus

KINDS = {"metric": "Metric", "agreement": "Agreement", "speed": "Speed", "size": "Size"}
FIRST = {"metric": "first on these rows", "agreement": "first on these rows", "speed": "first timed this way"}
HEIGHT = 40
LEAST_SPAN = 0.05
"""Of a score's chart, so that noise in the third digit does not fill it."""
HEADROOM = 1.25
MOST_DOTS, MOST_BARS, BARS = 20, 10, "▁▂▃▄▅▆▇█"


class Point(NamedTuple):
    x: int
    y: int
    """From the top, as in SVG."""
    reading: Reading
    is_held: bool


@dataclass(frozen=True)
class Trend:
    now: Reading
    change: str
    """Against the release before."""
    width: int
    live: Point
    joined: list[Point]
    apart: list[Point]

    @property
    def is_drawn(self) -> bool:
        return len(self.joined) + len(self.apart) > 1

    @property
    def paths(self) -> dict[str, str]:
        """The SVG paths by their classes, the lowest first."""
        paths = {
            "apart": _dots(self.apart),
            "line": "M" + " ".join(f"{it.x} {it.y}" for it in self.joined),
            "dots": _dots(self.joined if self.width < MOST_DOTS else ()),
            "held": _dots(it for it in self.joined if it.is_held),
            "live": _dots([self.live]),
        }
        return {name: path for name, path in paths.items() if path}

    @property
    def bars(self) -> str:
        """For a terminal, up to the live release. A dot stands for a reading that does not compare."""
        marks = {it.x: BARS[round((1 - it.y / HEIGHT) * (len(BARS) - 1))] for it in self.joined}
        marks |= {it.x: "·" for it in self.apart}
        bars = "".join(marks[x] for x in sorted(marks) if x <= self.live.x)
        return bars[-MOST_BARS:] if len(bars) > 1 else ""

    @property
    def description(self) -> str:
        ordered = sorted((it.reading for it in self.joined), key=lambda reading: reading.value)
        return f"{ordered[0].text} to {ordered[-1].text} in {len(ordered)} of {self.width + 1} releases"


def trend_of(model: ModelStatus, kind: str) -> Trend | None:
    if (now := model.now(kind)) is None:
        return None
    alike = {x: it for x, it in enumerate(model.series(kind)) if it and it.name == now.name}
    low, high = _scale([it.value for it in alike.values()], now)
    points = [
        Point(x, round(HEIGHT * (high - it.value) / (high - low)), it, model.releases[x].name in model.held)
        for x, it in alike.items()
    ]
    live = next(point for point in points if point.x == model.live_place)
    apart = [point for point in points if point.reading.basis != now.basis]
    if before := model.before(kind):
        change = "as before" if before.text == now.text else f"was {before.text}"
    else:
        change = FIRST[kind] if any(point.x < live.x for point in apart) else ""
    joined = [point for point in points if point.reading.basis == now.basis]
    return Trend(now, change, len(model.releases) - 1, live, joined, apart)


def _scale(values: list[float], now: Reading) -> tuple[float, float]:
    """Times, sizes and errors are drawn from zero, and scores around their own range."""
    low, high = min(values), max(values)
    if not now.higher_is_better:
        return min(low, 0), HEADROOM * max(high, 0) or 1
    margin = max(LEAST_SPAN * max(abs(high), 1) - (high - low), 0) / 2
    return low - margin, high + margin


def _dots(points: Iterable[Point]) -> str:
    """A stroke of no length with round ends is a dot that keeps its shape when the chart is stretched."""
    return "".join(f"M{point.x} {point.y}h0" for point in points)
