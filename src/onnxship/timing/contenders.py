"""The things that can be timed. Each is sent to a process of its own, and loads itself there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from onnxship.checkpoint.record import Checkpoint
from onnxship.gate.cases import Tensors
from onnxship.settings import Settings

Model = Callable[[Tensors], object]


class Contender(Protocol):
    def prepare(self) -> Callable[[], Model]:
        """Import the libraries, which is not timed, and give the function that loads the model."""


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    threads: int

    def prepare(self) -> Callable[[], Model]:
        from onnxship.runtime import Session

        return lambda: Session(self.path, self.threads)


@dataclass(frozen=True)
class PyTorchModel:
    checkpoint: Checkpoint
    settings: Settings
    threads: int

    def prepare(self) -> Callable[[], Model]:
        import torch

        from onnxship.export.loading import load_model, model_class
        from onnxship.export.network import answer
        from onnxship.task_types import open_task

        torch.set_num_threads(self.threads)
        task = open_task(self.checkpoint.folder, self.settings)
        model_class(task)
        _ = task.processor

        def load() -> Model:
            module = task.adapt(load_model(task)[0]).eval()
            return lambda inputs: answer(module, inputs, task.outputs)

        return load
