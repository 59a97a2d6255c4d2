"""Running a file, with the other graphs' files beside it, in one runtime.

What a run shows is kept in the store by the files' bytes, the rows and the runner, and never by the budget.
So another budget runs nothing, and a gate that was interrupted goes on with the file at which it stopped.
A failure to load or to answer is not kept, since the machine may have caused it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from onnxship.core.errors import tolerated
from onnxship.core.hashing import checksum, checksum_of_graph
from onnxship.core.store import remembered
from onnxship.core.tensors import Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.judge import Finding, Measured, hold_to, measure_model
from onnxship.pipelines.pipeline import Pipeline
from onnxship.runtimes.onnx_runtime import LOCAL, OnnxRuntime
from onnxship.runtimes.runner import Runner
from onnxship.verify.record import VerifySettings

T = TypeVar("T")


def read_once(read: Callable[..., T], path: Path, *given: object) -> T:
    """`read(path, *given)`, kept by the file's bytes, since loading a large graph takes seconds."""
    return remembered([checksum_of_graph(path), repr(given)], partial(read, path, *given), force=False)


@dataclass
class FileSet:
    """One file for each graph, of which `graph`'s is judged. Each is opened only when it must run."""

    graph: str
    variant: str
    files: Mapping[str, Path]
    runner: Runner
    exported: Export
    pipeline: Callable[[], Pipeline]
    settings: VerifySettings
    beside_ours: bool = False
    """Whether the other graphs' files run in this machine's ONNX Runtime, and not in `runner`."""
    keeps: bool = True
    """False for another tool's file. Its weights may lie anywhere, so its checksum does not stand for it."""
    before_opening: Callable[[Runner], None] = lambda runner: None
    opened: dict[tuple[str, str], Model] = field(default_factory=dict)

    def in_ours(self) -> "FileSet":
        return replace(self, runner=OnnxRuntime(self.settings.machine.threads))

    def naming(self, doing: str) -> str:
        """Progress names every runtime but the usual one."""
        return doing if self.runner.key == LOCAL else f"{doing} in {self.runner.name}"

    def why_not_loading(self) -> str | None:
        path, is_first = self.files[self.graph], self.runner.key == self.settings.first_runner.key

        def load() -> None:
            import onnx

            if is_first:
                onnx.checker.check_model(path)
            self.open(self.graph)

        with tolerated(f"Loading {path.name} in {self.runner.name}") as outcome:
            self.kept(load, is_first)
        if not outcome.error:
            return None
        return f"it does not load: {outcome.cause.replace(f'{path.parents[1]}/', '')}"

    def judge(self, title: str, end: str | None = None) -> Finding:
        """The graph's cases, fed by PyTorch's outputs, or those of a chain's `end`, fed by the files before.

        Graphs that answer the same cases together, as an encoder and its decoder do, are measured once.
        """
        graph, stored, lossy = end or self.graph, self.exported.pipeline, VARIANTS[self.variant].lossy
        graphs = [*stored.graphs_for(graph), *(stored.chain_to(end) if end else ())]
        cases, measure, title = self.exported.cases(graph), stored.measures[graph], self.naming(title)
        rounds = lossy or self.runner.rounds_floats  # A runtime that rounds floats makes an exact file lossy.
        # A runtime in another process would be sent every beam's copy of the encoder's cache for each token.
        spared = [*self.runner.spared, *([] if self.runner.key == LOCAL else ["beams"])]

        def run() -> Measured:
            opened = self.pipeline()
            model = opened.end_to_end(end, self.open) if end else self.answering()
            return measure_model(model, cases, opened.measures[graph], lossy=rounds, title=title, but=spared)

        measuring = partial(self.kept, run, [type(measure).__name__, measure, rounds, spared], graphs)
        budget = Budget(measure.limits, self.settings.budget, self.variant) if rounds else None
        finding = hold_to(budget, measuring, cases, measure)
        for figure in () if lossy else finding.figures:
            figure.proof = None  # An exact file needs none here, since another runtime shows it to be exact.
        return finding

    def kept(self, measure: Callable[[], T], what: object, graphs: Iterable[str] = ()) -> T:
        """`measure()`, or what it gave before. It runs the files of `graphs`, or else the judged one."""
        if not self.keeps:
            return measure()
        files = {graph: checksum_of_graph(self.files[graph]) for graph in graphs or [self.graph]}
        # onnxruntime-genai also reads these, and an earlier release may have other ones.
        configs = [checksum(it) for it in sorted(self.files[self.graph].parents[1].glob("*.json"))]
        where = [self.settings.key_of(self.runner), self.runner.name, self.beside_ours and self.graph]
        key = [what, files, configs, self.exported.digest, where]
        return remembered(key, measure, force=self.settings.force)

    def answering(self) -> Model:
        return self.pipeline().answering(self.graph, self.open(self.graph), self.open)

    def open(self, graph: str) -> Model:
        runner = self.in_ours().runner if self.beside_ours and graph != self.graph else self.runner
        if (graph, runner.key) not in self.opened:
            self.before_opening(runner)
            self.opened[graph, runner.key] = runner.open(self.files[graph])
        return self.opened[graph, runner.key]
