"""A measure's figures for each way in which users feed a model."""

from collections import defaultdict
from typing import Any

from onnxship.core.manifest import Feeding, Figure
from onnxship.core.tensors import Tensors
from onnxship.gate.cases import MODES, Case, Group
from onnxship.gate.measures.base import Measure

FEEDINGS: dict[Group, Feeding] = {
    "held-out": "alone",
    "held-out-batch": "in batches",
    "held-out-long": "at full length",
    "tuning": "alone",
    "tuning-batch": "in batches",
    "tuning-long": "at full length",
    "beams": "with beam search",
    "timestamps": "with timestamps",
    "long-audio": "on long audio",
}
IN_MODES = tuple(FEEDINGS[group] for group in MODES)
ON_FEW_INPUTS: tuple[Feeding, ...] = ("at full length", *IN_MODES)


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
