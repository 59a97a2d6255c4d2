"""The limits that a lossy variant must meet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.manifest import Figure
from onnxship.core.variants import VARIANTS
from onnxship.gate.cases import ON_HARDER_INPUTS


@dataclass(frozen=True)
class Limit:
    """A figure's default limits. None makes it a check only if the user sets one."""

    value: float | None
    four_bit: float | None
    floor: bool = True
    """Whether the figure must reach the value. Otherwise it must stay below it."""
    counted: bool = False
    """Whether the figure is a rate of changed answers, which few rows measure only coarsely."""
    one_a_row: bool = False
    """Whether a row gives about one such answer, so that the few long, quiet or noisy inputs give no rate."""
    own_scale: bool = False
    """Whether it is the user's own metric, which need not lie between 0 and 1."""
    needs: str = "this model has no output that it applies to"
    """Why a run may not have measured the figure."""


Limits = dict[str, Limit]

COMMON: Limits = {
    "metric_drop": Limit(0.01, 0.01, floor=False, needs="it needs rows with labels that the task can score"),
    "relative_error": Limit(0.35, 0.6, floor=False, needs="it needs an output of floats"),
    "vector_error": Limit(0.5, 0.8, floor=False, needs="it needs a test vector with an output of floats"),
    "answer_error": Limit(0.5, 0.8, floor=False, needs="it needs a Hub task whose answers hold numbers"),
}


@dataclass(frozen=True)
class Budget:
    """A measure's limits for one variant, with the user's own values laid over them."""

    limits: Limits
    chosen: Mapping[str, float]
    variant: str = "int8"

    def default(self, name: str) -> float | None:
        limit = (COMMON | self.limits)[name]
        return limit.four_bit if VARIANTS[self.variant].four_bit else limit.value

    def named(self, name: str) -> float | None:
        """The user's own limit."""
        return self.chosen.get(f"{self.variant}.{name}", self.chosen.get(name))

    def limit(self, name: str) -> float | None:
        return self.default(name) if (named := self.named(name)) is None else named

    def bind(self, figure: Figure) -> Figure:
        """Make `figure` a check, if a limit has its name."""
        limit = (COMMON | self.limits).get(figure.name)
        if limit is None:
            return figure
        return figure.model_copy(update={"at_least" if limit.floor else "at_most": self.limit(figure.name)})

    def checks(self, figures: Iterable[Figure]) -> list[Figure]:
        """The figures with their limits.

        On the few harder inputs, `overturned_lead` stands in for a rate, and forgives a changed close
        call. A user who asks for the default rate or more gets that rate there too.
        """
        return [self.bind(figure) for figure in figures if self._counts(figure)]

    def unmeasured(self, figures: Iterable[Figure]) -> list[Figure]:
        """A figure without a value for each limit that the user named, and that binds none of the `figures`.

        It is a failing check, unless the user only loosened a default.
        """
        measured = {figure.name for figure in figures}
        lacking = (
            Figure(name=name, output="the rows", value=None, count=0, unit="rows", note=limit.needs)
            for name, limit in (COMMON | self.limits).items()
            if self.named(name) is not None and name not in measured
        )
        return [self.bind(figure) if self._insists_on(figure.name) else figure for figure in lacking]

    def _counts(self, figure: Figure) -> bool:
        limit = self.limits.get(figure.name)
        if figure.feeding in ON_HARDER_INPUTS and limit and limit.one_a_row:
            return self._insists_on(figure.name)
        return self.named(figure.name) is not None or not figure.on_request

    def _insists_on(self, name: str) -> bool:
        """Whether the user named a limit that is no looser than the default."""
        named, default = self.named(name), self.default(name)
        if named is None or default is None:
            return named is not None
        return named >= default if (COMMON | self.limits)[name].floor else named <= default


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


def drop_figure(metric: Figure, before: float | None) -> Figure:
    """How far a metric on labels fell from `before`, which is PyTorch's value or the live release's.

    A point is a hundredth of the scale, and a metric above 1 is its own scale.
    """
    assert before is not None and metric.value is not None
    fall = (before - metric.value if metric.higher_is_better else metric.value - before) / max(abs(before), 1)
    return Figure(name="metric_drop", output=metric.name, value=fall, count=metric.count, unit=metric.unit)
