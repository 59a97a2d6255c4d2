"""The things that can be timed. Each is sent to a process of its own, and loads itself there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from onnxship.checkpoint.record import Checkpoint
from onnxship.gate.cases import Tensors
from onnxship.pipelines.generation.decoding import Decoding
from onnxship.pipelines.generation.teacher_forcing import Generator
from onnxship.settings import Settings

Loaded = Callable[[Tensors], object]


class Contender(Protocol):
    def prepare(self) -> Callable[[], Loaded]:
        """Import the libraries, which is not timed, and give the function that loads the model."""


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    threads: int
    provider: str = "CPU"

    def prepare(self) -> Callable[[], Loaded]:
        from onnxship.runtimes.onnx_runtime import Session

        return lambda: Session(self.path, self.threads, self.provider)


@dataclass(frozen=True)
class OnnxGenerator:
    """A decoder with its encoder, generating."""

    decoding: Decoding
    files: dict[str, OnnxFile]

    def prepare(self) -> Callable[[], Loaded]:
        loaders: dict[str, Any] = {name: file.prepare() for name, file in self.files.items()}
        return lambda: Generator(self.decoding, lambda name: loaders[name]()).timed


@dataclass(frozen=True)
class PyTorchModel:
    checkpoint: Checkpoint
    settings: Settings
    graph: str
    threads: int

    def prepare(self) -> Callable[[], Loaded]:
        import torch

        from onnxship.export.subjects import subject_of

        torch.set_num_threads(self.threads)
        return subject_of(self.settings).loader(self.checkpoint, self.settings, self.graph)
