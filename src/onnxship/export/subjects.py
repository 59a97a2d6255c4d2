"""What is exported: a whole transformers model, one part of it, or the graphs of the user's factory.

Only load-checkpoint, export and the timing of PyTorch ask which. They import torch late.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from onnxship.checkpoint import factory, part, pretrained
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.export.blueprint import Blueprint
from onnxship.gate.cases import Tensors
from onnxship.settings import Settings


class Subject(Protocol):
    def pin(self, settings: Settings) -> Checkpoint:
        """Fetch and fingerprint the files, and refuse now whatever would only fail later."""

    def blueprint(self, checkpoint: Checkpoint, settings: Settings, folder: Path) -> Blueprint:
        """Load the networks, and write the files that ship with them into the export's `folder`."""

    def loader(
        self, checkpoint: Checkpoint, settings: Settings, graph: str
    ) -> Callable[[], Callable[[Tensors], object]]:
        """Import the libraries, and give the function that loads one graph's PyTorch model."""


def subject_of(settings: Settings) -> Subject:
    given = [f"--{name}" for name in ("factory", "part", "preprocess") if getattr(settings, name)]
    if len(given) > 1:
        raise BadInput(f"{' and '.join(given)} cannot be used together. Leave out all but one.")
    if settings.factory:
        return factory
    if settings.part:
        return part
    return pretrained
