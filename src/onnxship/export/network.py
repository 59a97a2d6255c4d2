"""A module with all that is needed to export it. From here on, no step asks where it came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from onnxship import progress
from onnxship.export.axes import Axes, Shapes
from onnxship.gate.cases import Array, Group, Tensors
from onnxship.gate.measures import AnyMeasure


@dataclass(frozen=True)
class Batch:
    group: Group
    inputs: Tensors
    where: str
    truth: Any = None
    real: Callable[[Array], Array | None] = lambda output: None
    """The positions of an output that count."""


@dataclass
class Network:
    name: str
    module: nn.Module
    """Called by keyword; gives a mapping of names to tensors."""
    outputs: Sequence[str]
    example: Tensors
    """What the exporter traces."""
    batches: Callable[[], Iterable[Batch]]
    name_axes: Callable[[list[Shapes]], Axes]
    """The axes that vary, given the shapes of every batch's inputs and outputs."""
    measure: AnyMeasure
    notes: list[str] = field(default_factory=list)

    def __call__(self, inputs: Tensors) -> Tensors:
        """PyTorch's answer."""
        return answer(self.module, inputs, self.outputs)


def answer(module: nn.Module, inputs: Tensors, outputs: Iterable[str]) -> Tensors:
    """Those of `outputs` that the module gives."""
    with torch.no_grad(), progress.running_samples():
        given: Mapping[str, torch.Tensor | None] = module(**as_torch(inputs))
    return {name: tensor.numpy() for name in outputs if (tensor := given.get(name)) is not None}


def as_torch(inputs: Tensors) -> dict[str, torch.Tensor]:
    """Copies, so that a module which writes into its inputs cannot change a case."""
    return {name: torch.tensor(array) for name, array in inputs.items()}
