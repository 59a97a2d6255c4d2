"""The things that can be timed. Each is sent to a process of its own, and loads itself there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.machine import thread_count
from onnxship.core.tensors import Models
from onnxship.export.record import ExportSettings
from onnxship.export.subjects import subject_of
from onnxship.runtimes.runner import Runner


class Contender(Protocol):
    def prepare(self) -> Models:
        """Import the libraries, which is not timed, and give the function that loads the graphs."""


@dataclass(frozen=True)
class OnnxFiles:
    runner: Runner
    files: dict[str, Path]

    def prepare(self) -> Models:
        self.runner.prepare()
        return lambda graph: self.runner.open(self.files[graph])


@dataclass(frozen=True)
class PyTorchModel:
    checkpoint: Checkpoint
    settings: ExportSettings

    def prepare(self) -> Models:
        import torch

        torch.set_num_threads(thread_count(self.settings.threads))
        return subject_of(self.checkpoint).pytorch_models(self.checkpoint, self.settings)
