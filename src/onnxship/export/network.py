"""Modules with all that is needed to export them. From here on, no code asks where they came from."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from onnxship.core import progress
from onnxship.core.errors import blaming_input
from onnxship.core.manifest import Evidence
from onnxship.core.tensors import Array, Tensors
from onnxship.export.record import Axes, Usage
from onnxship.gate.answers import RawVector
from onnxship.gate.cases import BatchedRow, Group
from onnxship.pipelines.pipeline import Pipeline

Shapes = dict[str, tuple[int, ...]]
Sizes = tuple[int, ...]
"""An axis's size in every sample."""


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


def _rows_fault(where: str) -> AbstractContextManager[None]:
    fix = "Remove such rows, or lower --max-length if the input is too long."
    return blaming_input(f"{where} makes the model fail in PyTorch", fix)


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
    original: Any = None
    """transformers' model, if there is one and it always answers alike."""
    predict_settings: dict[str, Any] = field(default_factory=dict)
    """What predict.py must know, and only running the model shows."""
    raw_answers: Callable[[], tuple[list[RawVector], list[str]]] = lambda: ([], [])
    """Gives what the model's own library answers to raw inputs, and what it could not be asked."""
    facts: dict[str, str] = field(default_factory=dict)
    max_length: int | None = None
    tested_length: int | None = None
    notes: Sequence[str] = ()
    untested: Sequence[str] = ()
    """May be filled while the networks' batches are made."""

    def network(self, name: str) -> Network:
        return next(network for network in self.networks if network.name == name)


class OneOutput(nn.Module):
    """A layer of a model, or one of its methods, as a module that gives one named tensor."""

    def __init__(self, module: nn.Module, output: str, compute: Callable[..., torch.Tensor]) -> None:
        """`compute` takes the module, and the inputs by name."""
        super().__init__()
        self.module, self.output, self._compute = module, output, compute
        self.eval()

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {self.output: self._compute(self.module, **inputs)}


def token_embeddings(table: nn.Module, output: str) -> OneOutput:
    return OneOutput(table, output, lambda layer, input_ids: layer(input_ids))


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


@contextmanager
def patching(sources: Iterable[dict[str, Any]], replacements: Mapping[str, Any]) -> Iterator[None]:
    with ExitStack() as patches:
        for source in sources:
            patches.enter_context(mock.patch.dict(source, replacements))
        yield


def infer_axes(
    seen: Sequence[Shapes], inputs: Collection[str], input_names: Sequence[str], output_names: Sequence[str]
) -> Axes:
    """Name the axes that are seen to vary, so that no architecture needs a table of them.

    Axes whose sizes always agree share a name. In `seen`, inputs come first and lead with the batch.
    """
    spare = (f"axis_{number}" for number in count(1))
    for_inputs, for_outputs = chain(["batch_size"], input_names, spare), chain(output_names, spare)
    batch_sizes = tuple(next(iter(shapes.values()))[0] for shapes in seen)
    names = {batch_sizes: next(for_inputs)}
    axes: Axes = {tensor: {} for tensor in seen[0]}
    for sizes, places in varying_together(seen).items():
        label = names.get(sizes) or next(for_inputs if places[0][0] in inputs else for_outputs)
        for tensor, axis in places:
            axes[tensor][axis] = label
    return axes


def varying_together(seen: Sequence[Shapes]) -> dict[Sizes, list[tuple[str, int]]]:
    """The `(tensor, axis)` pairs whose size varies, grouped by the sizes that they have."""
    groups = defaultdict(list)
    for tensor, first in seen[0].items():
        for axis in range(len(first)):
            sizes = tuple(shapes[tensor][axis] for shapes in seen)
            if len(set(sizes)) > 1:
                groups[sizes].append((tensor, axis))
    return groups
