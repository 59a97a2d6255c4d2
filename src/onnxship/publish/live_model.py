"""The live release's ONNX files on this machine, each beside the new file that its users will get."""

import json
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
from onnxship.core.foreign_files import read_foreign, variant_of
from onnxship.core.graph_files import describe_tensor, external_files
from onnxship.core.manifest import GraphRecord, Tensor
from onnxship.core.model_files import (
    EXTRACTOR_FILES,
    LICENSE_FILES,
    TOKENIZER_FILES,
    matching,
)
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.hub.tree import Content, Tree
from onnxship.pipelines.pipeline import Pipeline
from onnxship.publish.comparison import NewRelease
from onnxship.publish.ownership import companions, foreign_graphs, is_ours, listed_files
from onnxship.runtimes.onnx_runtime import OnnxRuntime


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


class LiveModel:
    """Files are fetched into `folder` when they are needed. A copy in `mirror` saves the download."""

    def __init__(self, tree: Tree, new: NewRelease, folder: Path, mirror: Path, runner: OnnxRuntime) -> None:
        self.tree, self.new, self.folder, self._mirror, self._runner = tree, new, folder, mirror, runner

    @cached_property
    def files(self) -> list[LiveFile]:
        own = list(self._own_files())
        foreign = [path for path in foreign_graphs(self.tree) if all(path != file.path for file in own)]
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
    def edited_files(self) -> list[str]:
        """Our files that someone has since replaced, and that the release would replace again.

        A graph or a config that cannot be read is damage, and is simply put back.
        """
        listed = sorted(
            listed_files(self.tree).keys() & self.tree.files.keys() & self.new.manifest.files.keys()
        )
        changed = (it for it in listed if not (is_ours(self.tree, it) or self.new.is_in(self.tree, it)))
        return list(filter(self._is_usable, changed))

    def fetch_companions(self) -> Path:
        """Of the live release's Python files, only those are fetched that the new release has too."""
        code = [name for name in matching(self.tree.files, ["*.py"]) if self.new.is_in(self.tree, name)]
        for name in (*companions(self.tree.files), *code):
            self._fetch(name)
        if not (config := self.folder / "config.json").exists() and (ours := self.new.read(config.name)):
            config.write_bytes(ours)
        return self.folder

    def fetch_graph(self, path: str) -> Path:
        """With its external data. What is missing or is no ONNX file is found out when it is opened."""
        with suppress(DecodeError):
            if self._fetch(path):
                for name in external_files(self.folder / path):
                    self._fetch(Path(path).parent.joinpath(name).as_posix())
        return self.folder / path

    def beside(self, file: LiveFile, pipeline: Pipeline) -> dict[str, LiveFile]:
        """The live file of each graph that runs with this one, of the same variant where there is one."""
        name = file.graph.name
        graphs = {*pipeline.graphs_for(name), *pipeline.chain_to(name)}
        others = sorted(self.files, key=lambda other: other.variant == file.variant)
        return {other.graph.name: other for other in (*others, file) if other.graph.name in graphs}

    def is_unchanged(self, files: dict[str, LiveFile]) -> bool:
        paths = [file.path for file in files.values()]
        paths += [f"{path}_data" for path in paths if f"{path}_data" in self.tree.files]
        return not self.other_companions and all(self.new.is_in(self.tree, path) for path in paths)

    def opener(self, files: dict[str, LiveFile], pipeline: Pipeline) -> Models:
        """Fetch the files, and give what opens each graph's. For a graph without one, the new file serves."""
        paths = {name: self.fetch_graph(file.path) for name, file in files.items()}
        vouched = {name for name, file in files.items() if is_ours(self.tree, file.path)}
        successors = self.successors({})

        @cache
        def open_graph(name: str) -> Model:
            if (file := files.get(name)) is None:
                return successors(name)
            if file.record and name in vouched:
                return _casting(self._runner.open(paths[name]), file.record.inputs)
            theirs, ours = read_foreign(paths[name]), ir.load(self.new.folder / file.successor)
            rest, output = self.folder / f".{name}.rest.onnx", pipeline.measures[name].output
            adapter = Adapter.between(theirs, Path(file.path), ours, rest, output)
            return adapter.completing(self._runner.open(paths[name]), self._runner.threads)

        return open_graph

    def successors(self, files: dict[str, LiveFile]) -> Models:
        """What opens the new files that take the place of these."""
        paths = {graph.name: graph.recommended for graph in self.new.manifest.graphs}
        paths |= {name: file.successor for name, file in files.items()}
        return cache(lambda name: self._runner.open(self.new.folder / paths[name]))

    def interface(self, file: LiveFile) -> tuple[list[Tensor], list[Tensor]] | None:
        """The inputs and outputs of another tool's file. None if it cannot be read."""
        if (model := self._read(file.path)) is None:
            return None
        inputs = [describe_tensor(value) for value in model.graph.inputs if not value.is_initializer()]
        ours = {tensor.name: tensor for tensor in file.graph.outputs}
        outputs = map(describe_tensor, model.graph.outputs)
        return inputs, [_with_known_sizes(tensor, ours.get(tensor.name)) for tensor in outputs]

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

    def _is_usable(self, path: str) -> bool:
        if path.endswith(".onnx"):
            return self._read(path) is not None
        with suppress(ValueError):
            return bool(
                json.loads(self.tree.read(path) or b"")
                if path.endswith(".json")
                else matching([path], LICENSE_FILES)
            )
        return False

    def _read(self, path: str) -> ir.Model | None:
        file = self.fetch_graph(path)
        with suppress(BadInput):
            return read_foreign(file)
        return None

    def _fetch(self, name: str) -> bool:
        if name not in self.tree.files:
            return False
        if not (target := self.folder / name).exists():
            progress.report(f"fetching the live {name}")
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError, IsADirectoryError):
                shutil.copyfile(self._mirror / name, target)
            if not (target.exists() and Content.of(target).is_stored_as(self.tree.files[name])):
                self.tree.download(name, self.folder)
        return True


def _casting(model: Model, inputs: list[Tensor]) -> Model:
    def answer(given: Tensors) -> Tensors:
        typed = {it.name: given[it.name].astype(it.dtype, copy=False) for it in inputs if it.name in given}
        return model(given | typed)

    return answer


def _with_known_sizes(theirs: Tensor, ours: Tensor | None) -> Tensor:
    """Exporters often leave an output's sizes open, though they are fixed."""
    if ours is None or len(theirs.shape) not in (0, len(ours.shape)):
        return theirs
    sizes = zip(theirs.shape or ours.shape, ours.shape, strict=True)
    return theirs.model_copy(
        update={"shape": [size if isinstance(size, int) else own for size, own in sizes]}
    )
