"""What can be exported: a transformers model, one part of it, a factory's graphs, or an ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.tensors import Models
from onnxship.export.record import ExportSettings

if TYPE_CHECKING:
    from onnxship.export.network import Exportable


class Subject(Protocol):
    """A module with these two functions. Importing one imports torch."""

    def load(self, checkpoint: Checkpoint, settings: ExportSettings, folder: Path) -> Exportable:
        """Load the networks, and write the files that ship with them into the export's `folder`."""

    def pytorch_models(self, checkpoint: Checkpoint, settings: ExportSettings) -> Models:
        """For the benchmark. No weights are read until a graph is asked for, so that this can be timed."""


def subject_of(checkpoint: Checkpoint) -> Subject:
    if checkpoint.kind == "factory":
        from onnxship.export.factory import subject as factory

        return factory
    if checkpoint.kind == "part":
        from onnxship.export import part

        return part
    if checkpoint.kind == "onnx":
        from onnxship.export import onnx_file

        return onnx_file
    from onnxship.export import whole_model

    return whole_model
