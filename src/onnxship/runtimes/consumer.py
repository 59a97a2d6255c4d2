"""A consumer is a library that loads a whole release, and goes from raw input to the answer by itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from onnxship.core.manifest import Example
from onnxship.gate.answers import Difference, RawVector


class DoesNotLoad(Exception):
    """The message is the library's."""


class Reply(NamedTuple):
    difference: Difference
    but_for_resizing: Difference
    """With a picture resized as in the model's own library. No two resize alike, which would hide faults."""
    failure: str | None = None
    """Why there was no answer."""


class Consumer(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """With its version."""

    @abstractmethod
    def loads(self, variant: str) -> bool:
        """Whether it has a name for that variant's files."""

    @abstractmethod
    def example(
        self, folder: Path, task: str, variants: Mapping[str, str], first: RawVector
    ) -> Example | None:
        """How it loads these variants of the graphs, and is asked `first`. None if we know no way."""

    @abstractmethod
    def ask(self, folder: Path, example: Example, vectors: Sequence[RawVector]) -> list[Reply | None]:
        """None for a kind of input that the example does not take. Raises `DoesNotLoad`."""
