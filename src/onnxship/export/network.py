"""Modules with all that is needed to export them. From here on, no code asks where they came from."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from onnxship.core import progress
from onnxship.core.errors import BadInput, OnnxshipError, first_line
from onnxship.core.manifest import Evidence
from onnxship.core.tensors import Array, Tensors
from onnxship.export.axes import Axes, Shapes
from onnxship.export.record import Usage
from onnxship.gate.cases import BatchedRow, Group
from onnxship.pipelines.pipeline import Pipeline


@dataclass(frozen=True)
class Batch:
    group: Group
    inputs: Tensors
    where: str
    truth: Any = None
    real: Callable[[Array], Array | None] = lambda output: None
    """The positions of an output that count."""
    raw: dict[str, str] = field(default_factory=dict)
    origin: Tensors = field(default_factory=dict)
    answer: Tensors | None = None
    """PyTorch's answer, where it is known already."""
    on_answer: Callable[[Tensors], None] = lambda answer: None
    """Is told PyTorch's answer before the next batch is asked for."""
    rows: list[BatchedRow] = field(default_factory=list)
    optional: bool = False
    """Whether to drop the batch if the module cannot answer it."""


@contextmanager
def _rows_fault(where: str) -> Iterator[None]:
    try:
        yield
    except (OnnxshipError, MemoryError):
        raise
    except Exception as error:
        raise BadInput(
            f"{where} makes the model fail in PyTorch ({first_line(error)}). "
            "Remove such rows, or lower --max-length if the input is too long."
        ) from None


@dataclass
class Network:
    name: str
    module: nn.Module
    """Called by keyword; gives a mapping of names to tensors."""
    outputs: Sequence[str]
    example: Tensors | None
    """What the exporter traces. None leaves the choice among the samples to it."""
    batches: Callable[[], Iterable[Batch]]
    name_axes: Callable[[list[Shapes]], Axes]
    """The axes that vary, given the shapes of every batch's inputs and outputs."""
    blame: Callable[[str], AbstractContextManager[None]] = _rows_fault
    """Turns a failure of the module into a message that names the batch's place in the data."""
    notes: list[str] = field(default_factory=list)
    """Filled while the batches are made."""
    evidence: Evidence | None = None
    """Its own rows, where they were drawn from data."""
    variants: tuple[str, ...] | None = None
    report: dict[str, Any] = field(default_factory=dict)
    learned_scales: bool = False
    idle_parameters: int = 0
    """How many of the module's parameters belong to another graph."""

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters()) - self.idle_parameters

    def write(self, path: Path, opset: int) -> str | None:
        """A network that is an ONNX graph already writes itself, and says so. Any other must be traced."""
        return None

    def __call__(self, inputs: Tensors) -> Tensors:
        """PyTorch's answer. As a session does, it drops the inputs that it has no use for."""
        return answer(self.module, {name: inputs[name] for name in self.example or inputs}, self.outputs)


@dataclass(frozen=True)
class Exportable:
    """A loaded model, whichever kind it is."""

    pipeline: Pipeline
    networks: list[Network]
    usage: Usage | None = None
    """None if the model card's example should run a test vector."""
    facts: dict[str, str] = field(default_factory=dict)
    max_length: int | None = None
    tested_length: int | None = None
    notes: Callable[[], list[str]] = list
    """To be called once the networks have run, as is `untested`."""
    untested: Callable[[], list[str]] = list

    def network(self, name: str) -> Network:
        return next(network for network in self.networks if network.name == name)


def answer(module: nn.Module, inputs: Tensors, outputs: Iterable[str]) -> Tensors:
    """Those of `outputs` that the module gives."""
    with torch.no_grad(), progress.running_samples():
        given: Mapping[str, torch.Tensor | None] = module(**as_torch(inputs))
    return {name: tensor.detach().numpy() for name in outputs if (tensor := given.get(name)) is not None}


def as_torch(inputs: Tensors) -> dict[str, torch.Tensor]:
    """Copies, so that a module which writes into its inputs cannot change a case."""
    return {name: torch.tensor(array) for name, array in inputs.items()}


def source_globals(module: nn.Module) -> list[dict[str, Any]]:
    """The globals of the files that hold its layers' code, other than torch's, for patching while tracing."""
    sources = {inspect.getmodule(type(part).forward) for part in module.modules()}
    return [vars(source) for source in sources if source and source.__name__.partition(".")[0] != "torch"]
