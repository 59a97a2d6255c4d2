"""The limits that a lossy variant must meet."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.manifest import Figure
from onnxship.core.variants import VARIANTS


@dataclass(frozen=True)
class Limit:
    """A figure's default limits. None makes it a check only if the user sets one."""

    value: float | None
    four_bit: float | None
    floor: bool = True
    """Whether the figure must reach the value. Otherwise it must stay below it."""
    counted: bool = False
    """Whether the figure is a rate of changed answers, which few rows measure only coarsely."""
    squared: bool = False
    """Whether the figure follows the squared error. Most follow its root."""
    own_scale: bool = False
    """Whether it is the user's own metric, which need not lie between 0 and 1."""
    needs: str = ""
    """What the data must have for the figure to be measured, where not all data has it."""


Limits = dict[str, Limit]

COMMON: Limits = {
    "metric_drop": Limit(0.01, 0.01, floor=False),
    "relative_error": Limit(0.35, 0.6, floor=False),
}


@dataclass(frozen=True)
class Budget:
    """A measure's limits for one variant, with the user's own values laid over them."""

    limits: Limits
    chosen: Mapping[str, float]
    variant: str = "int8"

    def bind(self, figure: Figure) -> Figure:
        """Make `figure` a check, if a limit has its name."""
        limit = (COMMON | self.limits).get(figure.name)
        if limit is None:
            return figure
        usual = limit.four_bit if VARIANTS[self.variant].four_bit else limit.value
        default = self.chosen.get(figure.name, usual)
        value = self.chosen.get(f"{self.variant}.{figure.name}", default)
        return figure.model_copy(update={"at_least" if limit.floor else "at_most": value})

    def unmeasured(self, figures: list[Figure]) -> list[Figure]:
        """A failing check for each limit of the user's that the data gave no figure for."""
        missing = (
            self.bind(
                Figure(name=name, output="the rows", value=None, count=0, unit="rows", note=limit.needs)
            )
            for name, limit in self.limits.items()
            if limit.needs and all(figure.name != name for figure in figures)
        )
        return [figure for figure in missing if figure.is_check]


def check_budget(chosen: Mapping[str, float], limits: Limits) -> None:
    """Refuse a budget that would be ignored, or that no file could miss or meet."""
    known = COMMON | limits
    for key, value in chosen.items():
        variant, _, rest = key.partition(".")
        name = rest if variant in VARIANTS and VARIANTS[variant].lossy else key
        if name not in known:
            raise BadInput(f"This model has no budget called '{key}'. {did_you_mean(name, known)}")
        if not 0 <= value <= 1 and not known[name].own_scale:
            raise BadInput(f"The budget {key}={value:g} is not between 0 and 1. Write 98% as 0.98 or 98%.")


def metric_drop(before: float, after: float, *, higher_is_better: bool) -> float:
    """A point is a hundredth of the scale, and a metric above 1 is its own scale."""
    return (before - after if higher_is_better else after - before) / max(abs(before), 1)
