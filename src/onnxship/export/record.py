"""What export is given, and what it hands on. The files behind the record lie in the store."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash
from pydantic import BaseModel, Field

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.manifest import Evidence
from onnxship.core.store import Entry
from onnxship.core.subclasses import AnySubclass
from onnxship.core.tensors import Array
from onnxship.gate.answers import RAW_VECTORS, RawVector
from onnxship.gate.cases import Cases
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.pipeline import Pipeline
from onnxship.runtimes.target import Target
from onnxship.settings.records import UserFiles

Axes = dict[str, dict[int, str]]
"""`{tensor: {axis: name}}`"""


def saliency_key(rows: Array) -> str:
    """A linear layer goes by its weight's values, since an exporter may rename it."""
    return xxhash.xxh3_64_hexdigest(rows.tobytes())


class ExportSettings(TaskSettings):
    opset: int
    target: AnySubclass[Target] = Field(validation_alias="default_target")
    fixed_shapes: bool
    prunes: bool

    # A key names what it leaves out, so that a new setting is in it.
    def reference_key(self, checkpoint: Checkpoint) -> object:
        return [checkpoint.digest, self.model_dump(exclude={"opset", "target", "prunes"})]

    def trace_key(self, checkpoint: Checkpoint, graph_number: int) -> object:
        not_traced = {"columns", "max_samples", "seed", "share_rows", "batch_shape", "target", "prunes"}
        return [checkpoint.model_digest, self.model_dump(exclude=not_traced), graph_number]


class Reference(Entry):
    """PyTorch's answers. The entry's folder holds the cases, and the record what only running them shows."""

    axes: dict[str, Axes]
    notes: list[str]
    untested: list[str]


class Trace(Entry):
    exporter: str
    interface: str
    """A hash of the graph's inputs, outputs and axes."""


class Usage(BaseModel):
    """The task's parts of the model card's examples."""

    call: str = ""
    """The arguments with which the example calls predict.py's model."""
    in_sentence_transformers: bool = False


class ExportedGraph(BaseModel):
    name: str
    digest: str
    """A hash of the graph's bytes, for the keys of what does not depend on the rows."""
    exporter: str
    parameters: int
    evidence: Evidence | None = None
    """Where the graph has rows of its own. Otherwise it is that of the export."""
    variants: tuple[str, ...] | None = None
    """The variants that a factory names for this graph, in place of `--variants`."""
    report: dict[str, Any] = {}
    learned_scales: bool = False
    """Whether it was trained with fake quantization."""


class Export(Entry):
    graphs: list[ExportedGraph]
    pipeline: AnySubclass[Pipeline]
    task: str
    evidence: Evidence
    max_length: int | None
    tested_length: int | None
    usage: Usage | None
    facts: dict[str, str]
    """For the metadata of every file."""
    user_files: UserFiles
    notes: list[str]
    untested: list[str]

    @staticmethod
    def graph_in(folder: Path, name: str) -> Path:
        return folder / "graphs" / f"{name}.onnx"

    @staticmethod
    def cases_in(folder: Path, name: str) -> Cases:
        return Cases(folder / "cases" / name)

    @staticmethod
    def saliency_in(folder: Path, name: str) -> Path:
        """There is one only for a graph that is to be pruned, and that answers in one call."""
        return folder / f"{name}.saliency.npz"

    @staticmethod
    def companions_in(folder: Path) -> Path:
        return folder / "companions"

    @staticmethod
    def raw_vectors_in(folder: Path) -> Path:
        return folder / "cases" / "raw_vectors.json"

    def raw_vectors(self) -> list[RawVector]:
        """Raw inputs with the answers of the model's own library. Only a Hub task has any."""
        return RAW_VECTORS.validate_json(self.raw_vectors_in(self.folder).read_bytes())

    def open_pipeline(self) -> Pipeline:
        """The pipeline, ready to judge answers. For a factory with metrics, this imports torch."""
        return self.pipeline.opened(self.user_files, self.companions_in(self.folder))

    def graph(self, name: str) -> Path:
        return self.graph_in(self.folder, name)

    def cases(self, name: str) -> Cases:
        own = next(graph.evidence for graph in self.graphs if graph.name == name)
        return replace(self.cases_in(self.folder, name), evidence=own or self.evidence)
