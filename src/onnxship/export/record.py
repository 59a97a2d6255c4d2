"""The small records that steps hand on. The files behind them lie in the store."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from onnxship.core.manifest import Evidence, Machine, Recipe, Tensor, Timing, Verdict
from onnxship.core.store import Entry
from onnxship.core.variants import VARIANTS
from onnxship.gate.cases import Cases
from onnxship.gate.judge import Change
from onnxship.gate.measures import AnyMeasure
from onnxship.pipelines.generation.decoding import Decoding
from onnxship.settings import Settings


class Usage(BaseModel):
    """The task's parts of the model card's example."""

    processor: str
    make_inputs: str
    show_answer: str
    generates: bool = False
    prompt: list[int] = []
    """What the decoder behind an encoder starts from."""


class ExportedGraph(BaseModel):
    name: str
    exporter: str
    parameters: int
    measure: AnyMeasure
    variants: tuple[str, ...] | None = None
    after: str | None = None
    decoding: Decoding | None = None
    report: dict[str, Any] = {}

    @property
    def is_decoder(self) -> bool:
        return self.decoding is not None and self.decoding.decoder == self.name

    def own(self, settings: Settings) -> Settings:
        """The settings, with this graph's variants if it names any."""
        if self.variants is None:
            return settings
        return settings.model_copy(
            update={"variants": tuple(name for name in VARIANTS if name in self.variants)}
        )


class Export(Entry):
    graphs: list[ExportedGraph]
    evidence: Evidence
    max_length: int | None
    usage: Usage | None
    metadata: dict[str, str]
    checkpoint: Path = Path()
    """What a factory is called with."""
    notes: list[str]
    untested: list[str]

    @staticmethod
    def graph_in(folder: Path, name: str) -> Path:
        return folder / "graphs" / f"{name}.onnx"

    @staticmethod
    def cases_in(folder: Path, name: str) -> Cases:
        return Cases(folder / "cases" / name)

    @staticmethod
    def companions_in(folder: Path) -> Path:
        return folder / "companions"

    def before(self, name: str) -> list[str]:
        """The graphs that feed this one, the nearest first."""
        after = next(graph.after for graph in self.graphs if graph.name == name)
        return [after, *self.before(after)] if after else []

    def cases(self, name: str) -> Cases:
        return self.cases_in(self.folder, name)


class OptimizedGraph(BaseModel):
    inputs: list[Tensor]
    outputs: list[Tensor]
    passes: list[str] = []
    """The exact passes that apply to it."""


class Optimized(Entry):
    graphs: dict[str, OptimizedGraph]

    @staticmethod
    def working_in(folder: Path, name: str) -> Path:
        """The graph with its weights beside it, which later steps can change without reading those."""
        return folder / "working" / name

    def plain(self, name: str) -> Path:
        return self.folder / VARIANTS["fp32"].file(name)


class Candidate(BaseModel):
    """One variant of one graph, not yet verified."""

    graph: str
    variant: str
    recipe: Recipe | None = None
    problem: str | None = None
    """Why there is no file."""

    @property
    def file(self) -> str:
        return VARIANTS[self.variant].file(self.graph)


class Candidates(Entry):
    candidates: list[Candidate]


class Verified(Entry):
    """Its folder is laid out as the release, and holds the files that passed."""

    verdicts: list[Verdict]
    changes: dict[str, list[Change]]
    files: dict[str, str]
    """The checksums of the bytes that were verified."""


class GraphTimings(BaseModel):
    shapes: dict[str, list[int]]
    pytorch: Timing
    variants: dict[str, Timing]


class Benchmark(Entry):
    finished: datetime
    machine: Machine
    graphs: dict[str, GraphTimings]

    def verdicts(self, verified: Verified, graph: str) -> list[Verdict]:
        """The graph's verdicts, with their timings."""
        timings = self.graphs[graph].variants
        own = (verdict for verdict in verified.verdicts if verdict.graph == graph)
        return [verdict.model_copy(update={"timing": timings.get(verdict.variant)}) for verdict in own]
