"""The limits that a lossy variant must meet."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxship.errors import BadInput, did_you_mean
from onnxship.manifest import Figure


@dataclass(frozen=True)
class Limit:
    """A figure's default limit."""

    value: float
    floor: bool = True
    """Whether the figure must reach the value. Otherwise it must stay below it."""


Limits = dict[str, Limit]

COMMON: Limits = {
    "metric_drop": Limit(0.01, floor=False),
    "relative_error": Limit(0.35, floor=False),
}


@dataclass(frozen=True)
class Budget:
    """A measure's limits, with the user's own values laid over them."""

    limits: Limits
    chosen: Mapping[str, float]

    def __getitem__(self, name: str) -> float:
        return self.chosen.get(name, (COMMON | self.limits)[name].value)

    def bind(self, figure: Figure) -> Figure:
        """Make `figure` a check, if a limit has its name."""
        limit = (COMMON | self.limits).get(figure.name)
        if limit is None:
            return figure
        return figure.model_copy(update={"at_least" if limit.floor else "at_most": self[figure.name]})


def check_budget(chosen: Mapping[str, float], limits: Limits) -> None:
    """Refuse a budget that would be ignored, or that no file could miss or meet."""
    known = COMMON | limits
    for name, value in chosen.items():
        if name not in known:
            raise BadInput(f"This model has no budget called '{name}'. {did_you_mean(name, known)}")
        if not 0 <= value <= 1:
            raise BadInput(f"The budget {name}={value:g} is not between 0 and 1. Write 98% as 0.98 or 98%.")
