"""A case is one batch of inputs with PyTorch's answer, kept on disk so that memory stays flat."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar, get_args

import numpy as np
from pydantic import BaseModel

from onnxship.core.manifest import Evidence, Feeding
from onnxship.core.tensors import Tensors, graph_inputs

Group = Literal[
    # What the gate judges: real rows alone, the same rows in batches, and harder inputs made of them.
    "held-out",
    "held-out-batch",
    "held-out-long",
    "held-out-noisy",
    # Held-out speech in the model's other modes.
    "beams",
    "timestamps",
    "long-audio",
    # What the search scores, with more inputs made of its rows: to calibrate on, and the shortest.
    "tuning",
    "tuning-batch",
    "tuning-long",
    "tuning-noisy",
    "calibration",
    "tuning-probe",
    # Shapes that were not traced. Only exact files are held to `beyond`, a factory's largest sizes.
    "shortest",
    "typical",
    "longest",
    "ragged",
    "unpadded",
    "beyond",
    # A batch and a long prompt to time, and the test vectors.
    "batch",
    "prompt",
    "vector",
    "vector-step",
]


class Harder(NamedTuple):
    """Inputs that are made of the rows, and on which a lossy file may fail though it is good on those."""

    held_out: Group
    tuning: Group
    feeding: Feeding


PROBES: tuple[Group, ...] = ("shortest", "typical", "longest", "ragged", "unpadded")
Hardship = Literal["long", "noisy"]
HARDER: dict[Hardship, Harder] = {
    "long": Harder("held-out-long", "tuning-long", "at full length"),
    "noisy": Harder("held-out-noisy", "tuning-noisy", "on quiet and noisy clips"),
}
ON_HARDER_INPUTS = tuple(it.feeding for it in HARDER.values())
MODES: tuple[Group, ...] = ("beams", "timestamps", "long-audio")
"""In these a model follows its own answers, so that they need not have the length of PyTorch's."""
TIMED: tuple[Group, ...] = ("typical", "batch", "prompt")
"""What the search times. The benchmark takes the first."""
TUNING_SHARE, MOST_TUNING_ROWS = 4, 128
"""One row in four is a tuning row, up to this many."""
MOST_CALIBRATION_ROWS = 48
T = TypeVar("T")
PARTS = ("inputs", "expected", "real", "origin")


class BatchedRow(NamedTuple):
    size: int
    """How much of the batch axis it takes. An embedder's pair of texts takes two."""
    truth: Any


class Header(BaseModel):
    group: Group
    truth: Any = None
    """The label, and whatever else the measure needs to read an answer."""
    shapes: dict[str, tuple[int, ...]]
    """The outputs' shapes, padding included."""
    where: str = ""
    raw: dict[str, str] = {}
    """The texts that the inputs were made from."""
    rows: list[BatchedRow] = []
    """The rows of a batch that the measure takes one by one."""


@dataclass(frozen=True)
class Case:
    header: Header
    inputs: Tensors
    expected: Tensors
    """PyTorch's outputs, at the real positions only."""
    real: Tensors = field(default_factory=dict)
    """For an output with padding, a mask over its leading axes."""
    origin: Tensors = field(default_factory=dict)
    """For a graph that another feeds, the samples of the whole chain, as `graph/input`."""

    @classmethod
    def of(cls, group: Group, inputs: Tensors, outputs: Tensors, real: Tensors, truth: Any = None) -> Self:
        header = Header(group=group, truth=truth, shapes={name: out.shape for name, out in outputs.items()})
        return cls(header, inputs, _masked(outputs, real), real)

    @property
    def shape(self) -> str:
        """The largest input's shape, for messages."""
        name = max(graph_inputs(self.inputs), key=lambda name: self.inputs[name].size)
        return f"{name} {list(self.inputs[name].shape)}"

    def without_padding(self, outputs: Tensors) -> Tensors:
        return _masked(outputs, self.real)

    def with_padding(self) -> Tensors:
        """PyTorch's outputs in their whole shapes, with zeros for padding."""
        padded = {name: np.zeros(self.header.shapes[name], self.expected[name].dtype) for name in self.real}
        for name, output in padded.items():
            output[self.real[name]] = self.expected[name]
        return self.expected | padded

    def by_row(self, actual: Tensors) -> Iterator[tuple[Tensors, Tensors, Any]]:
        """For each row, as if it were fed alone: PyTorch's answer, its part of `actual`, and its truth."""
        if not self.header.rows:
            yield self.expected, actual, self.header.truth
        start = 0
        for size, truth in self.header.rows:
            yield self._rows(self.expected, start, size), self._rows(actual, start, size), truth
            start += size

    def _rows(self, unpadded: Tensors, start: int, size: int) -> Tensors:
        def offset(name: str, row: int) -> int:
            return int(self.real[name][:row].sum()) if name in self.real else row

        return {
            name: unpadded[name][offset(name, start) : offset(name, start + size)] for name in self.expected
        }


@dataclass(frozen=True)
class Cases:
    """The cases of one graph."""

    folder: Path
    evidence: Evidence | None = None
    """What kind of rows they were made from. It is known once the export has recorded them all."""

    def add(self, number: int, case: Case) -> None:
        """As a pickle: a case is read many times, and an .npz file takes ten times as long to open."""
        parts = {part: {name: np.array(it) for name, it in getattr(case, part).items()} for part in PARTS}
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{case.header.group}.{number:06}.pickle").open("wb") as file:
            pickle.dump((case.header.model_dump_json(), parts), file, pickle.HIGHEST_PROTOCOL)

    def paths(self, *groups: Group) -> list[Path]:
        return [path for group in groups for path in sorted(self.folder.glob(f"{group}.*.pickle"))]

    def in_order(self, *groups: Group) -> list[Path]:
        """The cases of these groups, or else of all, as they were added."""
        return sorted(self.paths(*groups or get_args(Group)), key=lambda path: path.suffixes[0])

    def calibrating(self) -> list[Path]:
        """Those that a file may be fitted to."""
        return [*split_tuning(self.paths("tuning"))[0], *self.paths("calibration")]


def split_tuning(rows: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """The rows that calibrate, and those that score candidates. Calibration flatters its own rows."""
    count = min(len(rows) // 2, MOST_CALIBRATION_ROWS)
    return rows[:count], rows[count:]


def read_case(path: Path) -> Case:
    with path.open("rb") as file:
        header, parts = pickle.load(file)
    return Case(Header.model_validate_json(header), **parts)


def _masked(outputs: Tensors, real: Tensors) -> Tensors:
    return {name: output[real[name]] if name in real else output for name, output in outputs.items()}
