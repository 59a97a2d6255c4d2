"""Running files, one for each graph, in one runtime.

What a run shows is kept in the store by the files' bytes, the rows and the runner, and never by the budget.
So another budget runs nothing, and a gate that was interrupted goes on with the file at which it stopped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from onnxship.core.errors import tolerated
from onnxship.core.hashing import checksum_of_graph
from onnxship.core.store import remembered
from onnxship.core.tensors import Model
from onnxship.export.record import Export
from onnxship.gate.distance import Distance
from onnxship.gate.judge import Finding, Measured, measure_model
from onnxship.pipelines.pipeline import Pipeline
from onnxship.runtimes.runner import Runner
from onnxship.verify.findings import judge_variant
from onnxship.verify.record import VerifySettings
from onnxship.verify.spot_check import Spots, distance_on

T = TypeVar("T")


@dataclass
class FileSet:
    """A file is opened only for what has not been measured yet."""

    files: Mapping[str, Path]
    runner: Runner
    exported: Export
    pipeline: Pipeline
    settings: VerifySettings
    beside: FileSet | None = None
    """The same files in another runtime, which then runs all graphs but the one that is measured."""
    _models: dict[str, Model] = field(default_factory=dict)
    _checksums: dict[str, str] = field(default_factory=dict)

    def why_not_loading(self, graph: str) -> str | None:
        path = self.files[graph]

        def load() -> None:
            import onnx

            if self.runner.key == self.settings.first_runner.key:
                onnx.checker.check_model(path)
            self._open(graph)

        with tolerated(f"Loading {path.name} in {self.runner.name}") as outcome:
            self._kept("loads", [graph], load)
        return (
            f"it does not load: {outcome.cause.replace(f'{path.parents[1]}/', '')}" if outcome.error else None
        )

    def judge(self, graph: str, variant: str, title: str, *, end_to_end: bool = False) -> Finding:
        """The graph on its cases: fed by PyTorch's outputs or, `end_to_end`, by the files before it.

        Graphs that answer the same cases together, as an encoder and its decoder do, are measured once.
        """
        cases, measure = self.exported.cases(graph), self.pipeline.measures[graph]
        graphs = [*self.pipeline.graphs_for(graph), *(self.pipeline.chain_to(graph) if end_to_end else ())]

        def measured(**how: Any) -> Measured:
            model = self.pipeline.end_to_end(graph, self._open) if end_to_end else self._answering(graph)
            return measure_model(model, cases, measure, title=title, **how)

        def measuring(**how: Any) -> Measured:
            return self._kept(how, graphs, partial(measured, **how))

        return judge_variant(measuring, cases, measure, variant, self.settings.budget, self.runner)

    def distance(self, graph: str, spots: Spots) -> Distance:
        what, graphs = [graph, [path.name for path in spots.paths]], self.pipeline.graphs_for(graph)
        return self._kept(what, graphs, lambda: distance_on(self._answering(graph), spots))

    def kept(self, what: str, graph: str, measure: Callable[[Model], T]) -> T:
        """Any other measurement of one graph's file."""
        return self._kept(what, [graph], lambda: measure(self._open(graph)))

    def _kept(self, what: object, graphs: Iterable[str], measure: Callable[[], T]) -> T:
        files = {graph: self._checksum(graph) for graph in graphs}
        inputs = [what, files, self.exported.digest, self.settings.key_of(self.runner), bool(self.beside)]
        kind: Any = FileSet
        return remembered(kind, inputs, measure, force=self.settings.force)

    def _answering(self, graph: str) -> Model:
        return self.pipeline.answering(graph, self._open(graph), (self.beside or self)._open)

    def _open(self, graph: str) -> Model:
        if graph not in self._models:
            self._models[graph] = self.runner.open(self.files[graph])
        return self._models[graph]

    def _checksum(self, graph: str) -> str:
        if graph not in self._checksums:
            self._checksums[graph] = checksum_of_graph(self.files[graph])
        return self._checksums[graph]
