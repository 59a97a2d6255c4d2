"""A front makes a model's inputs from raw data, inside the graph."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxship.checkpoint.rows import rows_of
from onnxship.core import progress
from onnxship.core.errors import OnnxshipError, first_line
from onnxship.core.store import scratch_folder
from onnxship.core.tensors import Array, Model, Tensors
from onnxship.gate.cases import Case
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.selection import without_repeats
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.wrap.graph import Nodes, Values, save_alone
from onnxship.wrap.record import cannot

TOLERANCE = 1e-4
"""Of the RMS difference from the processor's floats, as a share of their RMS. Whole numbers must be equal."""


class Trial(NamedTuple):
    what: str
    raw: Array
    expected: Tensors
    """What the checkpoint's own processor makes of it."""


class Front(ABC):
    """It is built from the processor's settings, and then tried against the processor itself."""

    input: ClassVar[str]
    """The name of the file's one input."""
    operators: str | None = None
    """The path of a library with operators that ONNX Runtime lacks."""

    def __init__(self, task: HubTask, processor: Any) -> None:
        self.task, self.processor = task, processor
        if not type(processor).__module__.startswith("transformers."):
            raise self.unfit("it is code of the model's author")

    @abstractmethod
    def write(self, nodes: Nodes) -> Values:
        """Add the input, and give every tensor that the model may take, as a batch of one."""

    @abstractmethod
    def trials(self) -> Iterator[Trial]: ...

    @abstractmethod
    def calls(self, sample: Sample[Any]) -> list[Array]:
        """A row as the file takes it. An embedder takes the two texts of a pair in two calls."""

    def samples_of(self, cases: Iterator[Case]) -> Iterator[Sample[Any] | None]:
        """The row that each held-out case was made of. None if the gate cut it, and the file would not."""
        return iter(without_repeats(rows_of(self.task), self.task.encode_row).held_out)

    def unfit(self, why: str) -> OnnxshipError:
        return cannot(f"express this model's {type(self.processor).__name__.removesuffix('Pil')}: {why}")

    def check(self, opset: int) -> None:
        """Refuse a processor that does more than its settings tell, or does it otherwise."""
        with scratch_folder() as folder:
            save_alone(self.write, opset, path := folder / "front.onnx")
            try:
                model = OnnxRuntime(threads=1, operators=self.operators).open(path)
            except Exception as error:
                raise self.unfit(f"ONNX Runtime does not take it ({first_line(error)})") from None
            progress.report("trying the raw-input graph against the processor")
            for trial in self.trials():
                if fault := self._fault(model, trial):
                    raise self.unfit(f"on {trial.what}, {fault}")

    def _fault(self, model: Model, trial: Trial) -> str | None:
        try:
            made = model({self.input: trial.raw})
        except Exception as error:
            return f"the graph fails ({first_line(error)})"
        for name, expected in trial.expected.items():
            if name not in made:
                return f"it also gives {name}"
            if not _is_close(np.asarray(expected), made[name]):
                return f"it gives other {name} than the graph does"
        return None


def _is_close(expected: Array, actual: Array) -> bool:
    tolerance = TOLERANCE if expected.dtype.kind == "f" else 0
    if expected.shape != actual.shape:
        return False
    return bool(np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected.astype(float)))
