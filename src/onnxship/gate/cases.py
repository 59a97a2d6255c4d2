"""A case is one batch of inputs with PyTorch's answer, kept on disk so that memory stays flat."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from pydantic import BaseModel

from onnxship.core.tensors import Tensors

Group = Literal[
    "tuning",
    "held-out",
    "ragged",
    "shortest",
    "longest",
    "typical",
    "batch",
    "vector",
    "vector-step",
    "calibration",
    "tuning-probe",
    "beyond",
]
PROBES: tuple[Group, ...] = ("shortest", "typical", "longest", "ragged")
"""The groups that try shapes which were not traced."""
# `calibration` and `tuning-probe` are such shapes made of tuning rows, for the search to learn and score on.
# `beyond` holds the largest sizes that a factory's graph takes. Only exact files are held to it.
TIMED: tuple[Group, ...] = ("typical", "batch")
"""What the search times. The benchmark takes the first."""


PARTS = ("inputs", "expected", "real", "origin")


class Header(BaseModel):
    group: Group
    truth: Any = None
    """The label, and whatever else the measure needs to read an answer."""
    shapes: dict[str, tuple[int, ...]]
    """The outputs' shapes, padding included."""
    where: str = ""
    raw: dict[str, str] = {}
    """The texts that the inputs were made from."""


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
    def of(cls, group: Group, inputs: Tensors, outputs: Tensors, real: Tensors, truth: Any = None) -> Case:
        header = Header(group=group, truth=truth, shapes={name: out.shape for name, out in outputs.items()})
        return cls(header, inputs, _masked(outputs, real), real)

    @property
    def shape(self) -> str:
        """The largest input's shape, for messages."""
        name = max((name for name in self.inputs if "/" not in name), key=lambda name: self.inputs[name].size)
        return f"{name} {list(self.inputs[name].shape)}"

    def without_padding(self, outputs: Tensors) -> Tensors:
        return _masked(outputs, self.real)


@dataclass(frozen=True)
class Cases:
    """The cases of one graph."""

    folder: Path

    def add(self, number: int, case: Case) -> None:
        arrays: dict[str, Any] = {"header": np.array(case.header.model_dump_json())}
        for part in PARTS:
            arrays |= {f"{part}/{name}": array for name, array in getattr(case, part).items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        np.savez(self.folder / f"{case.header.group}.{number:06}.npz", **arrays)

    def paths(self, *groups: Group) -> list[Path]:
        return [path for group in groups for path in sorted(self.folder.glob(f"{group}.*.npz"))]

    def in_order(self, *groups: Group) -> list[Path]:
        """The cases of these groups, or else of all, as they were added."""
        return sorted(self.paths(*groups or get_args(Group)), key=lambda path: path.suffixes[0])


def read_case(path: Path) -> Case:
    parts: dict[str, Tensors] = {part: {} for part in PARTS}
    with np.load(path) as arrays:
        for key in arrays.files:
            part, _, name = key.partition("/")
            if name:
                parts[part][name] = arrays[key]
        return Case(Header.model_validate_json(arrays["header"].item()), **parts)


def _masked(outputs: Tensors, real: Tensors) -> Tensors:
    return {name: output[real[name]] if name in real else output for name, output in outputs.items()}
