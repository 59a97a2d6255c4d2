"""The live release beside the new one: which new file follows which live one, and how to open both."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxship.compare.adapter import Adapter
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.graph_files import external_files, read_foreign, variant_of
from onnxship.core.manifest import Figure, GraphRecord, Manifest, Tensor
from onnxship.core.model_files import EXTRACTOR_FILES, LICENSE_FILES, TOKENIZER_FILES, matching
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export.record import Export
from onnxship.pipelines.pipeline import Pipeline
from onnxship.publish.identity import files_in, labels_in
from onnxship.publish.revision import Revision, companions
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.settings import Settings

Metrics = dict[str, Figure]


@dataclass(frozen=True)
class Change:
    kind: str
    """What `--allow` calls it."""
    text: str
    """It is published with the release."""
    cause: str = ""
    """A library's own words, which may quote a row or a local path. Only a refusal shows them."""


@dataclass(frozen=True)
class LiveFile:
    path: str
    variant: str
    graph: GraphRecord
    """The new release's graph that it stands for."""
    successor: str
    """The new file that is at its path or is copied there, or else the recommended one."""
    record: GraphRecord | None
    """What the live manifest says of its graph. None for another tool's file."""

    @property
    def recorded(self) -> Metrics:
        """Its metrics on labels, from the live manifest."""
        verdicts = (it for it in (self.record.variants if self.record else ()) if it.file == self.path)
        return {it.name: it for verdict in verdicts for it in verdict.figures if it.reference is not None}

    @property
    def has_labels(self) -> bool:
        """Whether today's rows have any for its graph."""
        return any(it.reference is not None for verdict in self.graph.variants for it in verdict.figures)


@dataclass
class ReleasePair:
    live: Revision
    live_folder: Path
    """The live files are fetched into it when they are needed."""
    new: Manifest
    new_folder: Path
    exported: Export
    settings: Settings

    def both_have(self, name: str) -> bool:
        """Whether both have this file, with the same bytes."""
        return name in self.new.files and self.live.has(name, self.new.files[name], self.new_folder)

    def differ_in(self, *names: str) -> bool:
        """Whether the live release may have been made with another of these fingerprints or settings."""
        if self.live.manifest is None:
            return True
        was, now = (it.settings | it.fingerprints for it in (self.live.manifest, self.new))
        return any(was.get(name) != now.get(name) for name in names)

    @cached_property
    def pipeline(self) -> Pipeline:
        return self.exported.open_pipeline()

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The live release's and the new one's."""
        return labels_in(self.live.read), labels_in(files_in(self.new_folder))

    @cached_property
    def files(self) -> list[LiveFile]:
        own = list(self._own_files())
        foreign = [path for path in self.live.foreign_graphs if all(path != file.path for file in own)]
        replaced = [path for path in foreign if path in self.new.files]
        # Where none is replaced, they are still what the repo's users have run so far.
        return [*own, *map(self._foreign_file, replaced if own or replaced else foreign)]

    @cached_property
    def other_companions(self) -> list[str]:
        """The config, tokenizer and processor files that are not those of the new release."""
        live, new = self.live.files, self.new.files
        if not (self.live.manifest or matching(live, TOKENIZER_FILES + EXTRACTOR_FILES)):
            return []  # Its users have theirs from elsewhere, so the new ones stand in.
        names = {name for files in (live, new) for name in companions(files)}
        names -= set(matching(names, LICENSE_FILES))
        names -= {*self.new.copies, *(self.live.manifest.copies if self.live.manifest else ())}
        return sorted(name for name in names if not self.both_have(name))

    def is_unchanged(self, file: LiveFile) -> bool:
        paths = [it.path for it in self._running_with(file).values()]
        paths += [f"{path}_data" for path in paths if f"{path}_data" in self.live.files]
        return not self.other_companions and all(self.both_have(path) for path in paths)

    def fetch(self, file: LiveFile) -> Models:
        """Fetch all that it runs with, and give what opens each graph. One that is new has its new file."""
        files = self._running_with(file)
        paths = {name: self._fetch_graph(it.path) for name, it in files.items()}
        vouched = {name for name, it in files.items() if self.live.is_ours(it.path)}
        if self.other_companions:
            self._fetch_companions()

        @cache
        def open_graph(name: str) -> Model:
            if (live := files.get(name)) is None:
                return self.successors(file)(name)
            if live.record and name in vouched:
                return _casting(self._open(paths[name]), live.record.inputs)
            theirs, ours = read_foreign(paths[name]), ir.load(self.new_folder / live.successor)
            rest, measure = self.live_folder / f".{name}.rest.onnx", self.exported.pipeline.measures[name]
            adapter = Adapter.between(theirs, Path(live.path), ours, rest, measure.output)
            return adapter.completing(self._open(paths[name]), self.settings.machine.threads)

        return open_graph

    def successors(self, file: LiveFile) -> Models:
        """What opens the new files that take the place of this one, and of those that it runs with."""
        paths = {graph.name: graph.recommended for graph in self.new.graphs}
        paths |= {name: it.successor for name, it in self._running_with(file).items()}
        return cache(lambda name: self._open(self.new_folder / paths[name]))

    def _own_files(self) -> Iterator[LiveFile]:
        """A graph that was renamed is known by its place."""
        graphs = self.new.graphs
        by_name = {graph.name: graph for graph in graphs}
        for place, was in enumerate(self.live.manifest.graphs if self.live.manifest else ()):
            now = by_name.get(was.name, graphs[min(place, len(graphs) - 1)])
            same_variant = {verdict.variant: verdict.file for verdict in now.variants if verdict.released}
            for verdict in (verdict for verdict in was.variants if verdict.released):
                successor = same_variant.get(verdict.variant, now.recommended)
                yield LiveFile(verdict.file, verdict.variant, now, successor, was)

    def _foreign_file(self, path: str) -> LiveFile:
        """At a path that the release lacks, it stands for the graph with which it shares the most names."""
        model, graphs = self.read_graph(path), self.new.graphs
        variant = variant_of(model) if model else "fp32"
        if graph := self.new.graph_at(path):
            return LiveFile(path, variant, graph, self.new.copies.get(path, path), None)
        names = {value.name for value in (*model.graph.inputs, *model.graph.outputs)} if model else set()
        own = {graph.name: {tensor.name for tensor in graph.inputs + graph.outputs} for graph in graphs}
        graph = max(graphs, key=lambda graph: (len(own[graph.name] & names), -len(own[graph.name])))
        return LiveFile(path, variant, graph, graph.recommended, None)

    def _running_with(self, file: LiveFile) -> dict[str, LiveFile]:
        """The live file of each graph that runs with this one, of the same variant where there is one."""
        pipeline = self.exported.pipeline
        graphs = {*pipeline.graphs_for(file.graph.name), *pipeline.chain_to(file.graph.name)}
        others = sorted(self.files, key=lambda other: other.variant == file.variant)
        return {other.graph.name: other for other in (*others, file) if other.graph.name in graphs}

    def _open(self, path: Path) -> Model:
        return OnnxRuntime(self.settings.machine.threads, self.settings.provider).open(path)

    def read_graph(self, path: str) -> ir.Model | None:
        file = self._fetch_graph(path)
        with suppress(BadInput):
            return read_foreign(file)
        return None

    def _fetch_companions(self) -> None:
        """Of the live release's Python files, only those are fetched that the new release has too."""
        code = [name for name in matching(self.live.files, ["*.py"]) if self.both_have(name)]
        for name in (*companions(self.live.files), *code):
            self._fetch(name)
        if "config.json" in self.new.files and "config.json" not in self.live.files:
            shutil.copy(self.new_folder / "config.json", self.live_folder)

    def _fetch_graph(self, path: str) -> Path:
        """With its external data. What is missing or is no ONNX file is found out when it is opened."""
        with suppress(DecodeError):
            for name in external_files(self._fetch(path)) if path in self.live.files else ():
                self._fetch(Path(path).parent.joinpath(name).as_posix())
        return self.live_folder / path

    def _fetch(self, name: str) -> Path:
        if name in self.live.files and not (self.live_folder / name).exists():
            progress.report(f"fetching the live {name}")
            self.live.download(name, self.live_folder, near=self.settings.folder)
        return self.live_folder / name


def _casting(model: Model, inputs: list[Tensor]) -> Model:
    def answer(given: Tensors) -> Tensors:
        typed = {it.name: given[it.name].astype(it.dtype, copy=False) for it in inputs if it.name in given}
        return model(given | typed)

    return answer
