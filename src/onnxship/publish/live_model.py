"""The live release's ONNX files on this machine, each beside the new file that its users will get."""

import json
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
from onnxship.core.graph_files import describe_tensor, external_files, read_foreign, variant_of
from onnxship.core.manifest import Figure, GraphRecord, Tensor
from onnxship.core.model_files import EXTRACTOR_FILES, LICENSE_FILES, TOKENIZER_FILES, matching
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.pipelines.pipeline import Pipeline
from onnxship.publish.comparison import Change, NewRelease, compare_interface
from onnxship.publish.revision import Revision, companions
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.settings import Settings

Metrics = dict[str, Figure]


@dataclass(frozen=True)
class LiveFile:
    path: str
    variant: str
    graph: GraphRecord
    """The new release's graph that it stands for."""
    successor: str
    """The new file at its path, or else the recommended one."""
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
class LiveModel:
    tree: Revision
    new: NewRelease
    pipeline: Pipeline
    settings: Settings
    folder: Path
    """Files are fetched into it when they are needed."""

    @cached_property
    def files(self) -> list[LiveFile]:
        own = list(self._own_files())
        foreign = [path for path in self.tree.foreign_graphs if all(path != file.path for file in own)]
        replaced = [path for path in foreign if path in self.new.manifest.files]
        # Where none is replaced, they are still what the repo's users have run so far.
        return [*own, *map(self._foreign_file, replaced if own or replaced else foreign)]

    @cached_property
    def other_companions(self) -> list[str]:
        """The config, tokenizer and processor files that are not those of the new release."""
        live, new = self.tree.files, self.new.manifest.files
        if not (self.tree.manifest or matching(live, TOKENIZER_FILES + EXTRACTOR_FILES)):
            return []  # Its users have theirs from elsewhere, so the new ones stand in.
        names = {name for files in (live, new) for name in companions(files)}
        names -= set(matching(names, LICENSE_FILES))
        return sorted(name for name in names if not self.new.is_in(self.tree, name))

    @property
    def has_same_rows(self) -> bool:
        was, now = self.tree.manifest, self.new.manifest
        return was is not None and was.evidence.fingerprint == now.evidence.fingerprint

    def edits_by_hand(self) -> Iterator[Change]:
        """Our files that someone has since replaced, and that the release would replace again.

        A graph or a config that cannot be read is damage, and is simply put back.
        """
        listed = sorted(self.tree.listed.keys() & self.tree.files.keys() & self.new.manifest.files.keys())
        changed = (it for it in listed if not (self.tree.is_ours(it) or self.new.is_in(self.tree, it)))
        for path in filter(self._is_usable, changed):
            yield Change("files", f"{path} was changed by hand, and would be replaced.")

    def foreign_interfaces(self) -> Iterator[Change]:
        """How the inputs and outputs change where another tool's file is replaced."""
        for file in self.files:
            if file.record is None and file.path == file.successor and (model := self._read(file.path)):
                inputs = [describe_tensor(it) for it in model.graph.inputs if not it.is_initializer()]
                outputs = [_with_known_sizes(describe_tensor(it), file.graph) for it in model.graph.outputs]
                yield from compare_interface(file.path, inputs, outputs, file.graph)

    def is_unchanged(self, file: LiveFile) -> bool:
        paths = [it.path for it in self._running_with(file).values()]
        paths += [f"{path}_data" for path in paths if f"{path}_data" in self.tree.files]
        return not self.other_companions and all(self.new.is_in(self.tree, path) for path in paths)

    def fetch(self, file: LiveFile) -> Models:
        """Fetch all that it runs with, and give what opens each graph. One that is new has its new file."""
        files = self._running_with(file)
        paths = {name: self._fetch_graph(it.path) for name, it in files.items()}
        vouched = {name for name, it in files.items() if self.tree.is_ours(it.path)}
        if self.other_companions:
            self._fetch_companions()
        successors = self.successors(file)

        @cache
        def open_graph(name: str) -> Model:
            if (live := files.get(name)) is None:
                return successors(name)
            if live.record and name in vouched:
                return _casting(self._open(paths[name]), live.record.inputs)
            theirs, ours = read_foreign(paths[name]), ir.load(self.new.folder / live.successor)
            rest, output = self.folder / f".{name}.rest.onnx", self.pipeline.measures[name].output
            adapter = Adapter.between(theirs, Path(live.path), ours, rest, output)
            return adapter.completing(self._open(paths[name]), self.settings.machine.threads)

        return open_graph

    def successors(self, file: LiveFile) -> Models:
        """What opens the new files that take the place of this one, and of those that it runs with."""
        paths = {graph.name: graph.recommended for graph in self.new.manifest.graphs}
        paths |= {name: it.successor for name, it in self._running_with(file).items()}
        return cache(lambda name: self._open(self.new.folder / paths[name]))

    def _own_files(self) -> Iterator[LiveFile]:
        """A graph that was renamed is known by its place."""
        graphs = self.new.manifest.graphs
        by_name = {graph.name: graph for graph in graphs}
        for place, was in enumerate(self.tree.manifest.graphs if self.tree.manifest else ()):
            now = by_name.get(was.name, graphs[min(place, len(graphs) - 1)])
            same_variant = {verdict.variant: verdict.file for verdict in now.variants if verdict.released}
            for verdict in (verdict for verdict in was.variants if verdict.released):
                successor = same_variant.get(verdict.variant, now.recommended)
                yield LiveFile(verdict.file, verdict.variant, now, successor, was)

    def _foreign_file(self, path: str) -> LiveFile:
        """At a path that the release lacks, it stands for the graph with which it shares the most names."""
        model, graphs = self._read(path), self.new.manifest.graphs
        variant = variant_of(model) if model else "fp32"
        for graph in graphs:
            if any(verdict.released and verdict.file == path for verdict in graph.variants):
                return LiveFile(path, variant, graph, path, None)
        names = {value.name for value in (*model.graph.inputs, *model.graph.outputs)} if model else set()
        own = {graph.name: {tensor.name for tensor in graph.inputs + graph.outputs} for graph in graphs}
        graph = max(graphs, key=lambda graph: (len(own[graph.name] & names), -len(own[graph.name])))
        return LiveFile(path, variant, graph, graph.recommended, None)

    def _running_with(self, file: LiveFile) -> dict[str, LiveFile]:
        """The live file of each graph that runs with this one, of the same variant where there is one."""
        graphs = {*self.pipeline.graphs_for(file.graph.name), *self.pipeline.chain_to(file.graph.name)}
        others = sorted(self.files, key=lambda other: other.variant == file.variant)
        return {other.graph.name: other for other in (*others, file) if other.graph.name in graphs}

    def _is_usable(self, path: str) -> bool:
        if path.endswith(".onnx"):
            return self._read(path) is not None
        with suppress(ValueError):
            if path.endswith(".json"):
                return bool(json.loads(self.tree.read(path) or b""))
        return bool(matching([path], LICENSE_FILES))

    def _open(self, path: Path) -> Model:
        return OnnxRuntime(self.settings.machine.threads, self.settings.provider).open(path)

    def _read(self, path: str) -> ir.Model | None:
        file = self._fetch_graph(path)
        with suppress(BadInput):
            return read_foreign(file)
        return None

    def _fetch_companions(self) -> None:
        """Of the live release's Python files, only those are fetched that the new release has too."""
        code = [name for name in matching(self.tree.files, ["*.py"]) if self.new.is_in(self.tree, name)]
        for name in (*companions(self.tree.files), *code):
            self._fetch(name)
        if not (config := self.folder / "config.json").exists() and (ours := self.new.read(config.name)):
            config.write_bytes(ours)

    def _fetch_graph(self, path: str) -> Path:
        """With its external data. What is missing or is no ONNX file is found out when it is opened."""
        with suppress(DecodeError):
            for name in external_files(self._fetch(path)) if path in self.tree.files else ():
                self._fetch(Path(path).parent.joinpath(name).as_posix())
        return self.folder / path

    def _fetch(self, name: str) -> Path:
        if name in self.tree.files and not (self.folder / name).exists():
            progress.report(f"fetching the live {name}")
            self.tree.download(name, self.folder, near=self.settings.folder)
        return self.folder / name


def _casting(model: Model, inputs: list[Tensor]) -> Model:
    def answer(given: Tensors) -> Tensors:
        typed = {it.name: given[it.name].astype(it.dtype, copy=False) for it in inputs if it.name in given}
        return model(given | typed)

    return answer


def _with_known_sizes(theirs: Tensor, graph: GraphRecord) -> Tensor:
    """Exporters often leave an output's sizes open, though they are fixed."""
    ours = next((tensor for tensor in graph.outputs if tensor.name == theirs.name), None)
    if ours is None or len(theirs.shape) not in (0, len(ours.shape)):
        return theirs
    sizes = zip(theirs.shape or ours.shape, ours.shape, strict=True)
    shape = [size if isinstance(size, int) else own for size, own in sizes]
    return theirs.model_copy(update={"shape": shape})
