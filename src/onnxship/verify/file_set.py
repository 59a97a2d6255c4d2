"""Running files, one for each graph, in one runtime.

What a run shows is kept in the store by the files' bytes, the rows and the runner, and never by the budget.
So another budget runs nothing, and a gate that was interrupted goes on with the file at which it stopped.
"""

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
from onnxship.gate.judge import Finding, Measured, measure_model
from onnxship.pipelines.pipeline import Pipeline
from onnxship.runtimes.runner import Runner
from onnxship.verify.findings import judge_variant
from onnxship.verify.record import VerifySettings

T = TypeVar("T")


def read_once(read: Callable[..., T], path: Path, *given: object) -> T:
    """`read(path, *given)`, kept by the file's bytes, since loading a large graph takes seconds."""
    inputs = [checksum_of_graph(path), repr(given)]
    return remembered(inputs, partial(read, path, *given), force=False)


@dataclass
class FileSet:
    """A file, and the pipeline, are opened only for what has not been measured yet."""

    files: Mapping[str, Path]
    runner: Runner
    exported: Export
    pipeline: Callable[[], Pipeline]
    settings: VerifySettings
    beside: "FileSet | None" = None
    """The same files in another runtime, which then runs all graphs but the one that is measured."""
    before_opening: Callable[[Runner], None] = lambda runner: None
    _models: dict[str, Model] = field(default_factory=dict)

    def why_not_loading(self, graph: str) -> str | None:
        path, is_first = self.files[graph], self.runner.key == self.settings.first_runner.key

        def load() -> None:
            import onnx

            if is_first:
                onnx.checker.check_model(path)
            self.open(graph)

        with tolerated(f"Loading {path.name} in {self.runner.name}") as outcome:
            self.kept(["loads", is_first], [graph], load)
        return (
            f"it does not load: {outcome.cause.replace(f'{path.parents[1]}/', '')}" if outcome.error else None
        )

    def judge(self, graph: str, variant: str, title: str, *, end_to_end: bool = False) -> Finding:
        """The graph on its cases: fed by PyTorch's outputs or, `end_to_end`, by the files before it.

        Graphs that answer the same cases together, as an encoder and its decoder do, are measured once.
        """
        stored, cases = self.exported.pipeline, self.exported.cases(graph)
        graphs = [*stored.graphs_for(graph), *(stored.chain_to(graph) if end_to_end else ())]
        measure = stored.measures[graph]

        def measured(**how: Any) -> Measured:
            model = self.pipeline().end_to_end(graph, self.open) if end_to_end else self.answering(graph)
            return measure_model(model, cases, self.pipeline().measures[graph], title=title, **how)

        def measuring(**how: Any) -> Measured:
            return self.kept([type(measure).__name__, measure, how], graphs, partial(measured, **how))

        return judge_variant(measuring, cases, measure, variant, self.settings.budget, self.runner)

    def kept(self, what: object, graphs: Iterable[str], measure: Callable[[], T]) -> T:
        """`measure()`, which runs the files of these `graphs`, or what it gave before."""
        files = {graph: checksum_of_graph(self.files[graph]) for graph in graphs}
        inputs = [what, files, self.exported.digest, self.settings.key_of(self.runner), bool(self.beside)]
        return remembered(inputs, measure, force=self.settings.force)

    def answering(self, graph: str) -> Model:
        return self.pipeline().answering(graph, self.open(graph), (self.beside or self).open)

    def open(self, graph: str) -> Model:
        if graph not in self._models:
            self.before_opening(self.runner)
            self._models[graph] = self.runner.open(self.files[graph])
        return self._models[graph]
