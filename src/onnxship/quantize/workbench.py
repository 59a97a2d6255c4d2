"""One graph's quantizer, behind the store. It is opened only for what no earlier run has worked out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from onnxship.core.hashing import hash_value
from onnxship.core.store import remembered
from onnxship.gate.cases import Cases, split_tuning
from onnxship.quantize.record import QuantizeSettings

if TYPE_CHECKING:
    from onnxship.quantize.recipes.quantizer import Quantizer

T = TypeVar("T")


@dataclass
class Workbench:
    working: Path
    scratch: Path
    cases: Cases
    settings: QuantizeSettings
    origin: Sequence[str]
    """What stands for the graph and its cases in a key."""
    force: bool = False
    check_time: Callable[[], None] = lambda: None
    """The quantizer calls it between slow steps."""
    _known: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        calibrating, self.scoring_rows = split_tuning(self.cases.paths("tuning"))
        self.calibration_rows: Sequence[Path] = [*calibrating, *self.cases.paths("calibration")]

    @cached_property
    def quantizer(self) -> Quantizer:
        from onnxship.quantize.recipes.quantizer import Quantizer

        threads, target = self.settings.machine.threads, self.settings.target
        quantizer = Quantizer(
            self.working, self.scratch / "quantizer", self.calibration_rows, threads, target
        )
        quantizer.check_time = lambda: self.check_time()
        return quantizer

    @property
    def key(self) -> list[object]:
        """All that a file depends on, apart from its plan."""
        return [self.origin, len(self.calibration_rows), self.settings.model_dump(include={"target"})]

    def remembered(self, inputs: object, measure: Callable[[], T]) -> T:
        """`measure()`, or what it gave before for this graph and these `inputs`. They never hold a budget."""
        if (key := hash_value([self.key, inputs])) not in self._known:
            self._known[key] = remembered(key, measure, force=self.force)
        return self._known[key]

    def ask(self, question: Callable[..., T], *arguments: object) -> T:
        """`question(quantizer, *arguments)`, remembered."""
        return self.remembered([question.__name__, arguments], lambda: question(self.quantizer, *arguments))

    def stop_calibrating(self) -> None:
        """Do without calibration, unless it has already finished."""
        self.quantizer.stop_calibrating()
        self.calibration_rows = self.quantizer.rows
