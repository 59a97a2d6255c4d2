"""A task on one checkpoint: a reader makes the tensors, a head names the answer, and a measure judges it."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from onnxship.data.row import Row
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample, TaskSettings
from onnxship.settings.records import UserFiles


class HubTask:
    """Its methods are the jobs that take both the reader and the head. For any other, ask the part itself."""

    def __init__(self, head: Head) -> None:
        self.reader, self.head = head.reader, head
        self.name, self.files, self.settings = head.name, head.files, head.reader.settings

    def reopened(self, files: UserFiles, settings: TaskSettings) -> Self:
        """The same task on other files, or with other settings."""
        return type(self)(type(self.head)(self.head.reads(files, settings)))

    @property
    def measure(self) -> Measure:
        return self.head.measure

    @cached_property
    def graphs(self) -> dict[str, "HubTask"]:
        """The task of each graph that answers on its own. Each draws its own samples from the data."""
        name = self.settings.name
        return {name: self} | {f"{prefix}_{name}": HubTask(it) for prefix, it in self.head.towers.items()}

    def read(self, row: Row) -> Sample[Any]:
        given = self.reader.read(row)
        return Sample(given, row.where, self.head.label_of(row, given))

    def encode_row(self, sample: Sample[Any]) -> tuple[Encoded, Any]:
        """One row as a batch, with the truth that the measure needs."""
        batch = self.reader.encode_rows([sample])
        return batch, self.head.truth(sample, batch)

    def check_files(self, names: Collection[str]) -> None:
        self.reader.check_files(names)
        self.head.check_files(names)

    def inspect(self, model: Any) -> None:
        self.head.inspect(model)
        self.reader.inspect(model, self.name)

    def save_files(self, folder: Path) -> None:
        self.reader.save_files(folder)
        self.head.save_files(folder)

    @property
    def untested(self) -> list[str]:
        return [*self.reader.untested, *self.head.untested]
