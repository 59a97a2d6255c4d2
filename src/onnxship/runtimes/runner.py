"""What the search, the gate and the benchmark know of a runtime."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxship.core.tensors import Model


class Runner(ABC):
    """A runner is pickled and sent to other processes, so it imports its library only when it is used."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages call it."""

    @abstractmethod
    def prepare(self) -> None:
        """Import the library, and raise `BadInput` if it cannot run here. No benchmark counts this time."""

    @abstractmethod
    def open(self, path: Path, *, brief: bool = False) -> Model:
        """The ONNX file, ready to answer. It must bind inputs by name, and ignore those that it lacks.

        `brief` says that few runs will follow, so that loading quickly matters more than running quickly.
        """

    def open_for_comparing(self, path: Path) -> Model:
        """The file, run so that `work_seconds` tells its cost however busy the machine is."""
        return self.open(path)

    def work_seconds(self) -> float:
        """The clock by which the search compares files."""
        return time.perf_counter()
