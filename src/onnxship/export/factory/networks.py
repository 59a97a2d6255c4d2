"""A factory's graphs and their samples, as networks."""

import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.core.variants import VARIANTS
from onnxship.export.factory.building import build_graphs, declared_axes, measure_of
from onnxship.export.factory.calls import FAKE_QUANTIZATION_NOTE, Named, pack_label
from onnxship.export.factory.graph import Graph
from onnxship.export.factory.pipeline import FactoryPipeline
from onnxship.export.network import Batch, Exportable, Network, answer, varying_together
from onnxship.export.record import Export, ExportSettings
from onnxship.gate.cases import MOST_TUNING_ROWS, TUNING_SHARE, Cases, Group, read_case
from onnxship.pipelines.selection import FEWEST_TO_SPLIT, input_digest
from onnxship.pipelines.user_code import guarded, users_fault

Row = tuple[int, Group, Tensors, Tensors]
"""A sample's number, its group, the graph's inputs, and the samples of the whole chain."""


def load(checkpoint: Checkpoint, settings: ExportSettings, folder: Path) -> Exportable:
    graphs = build_graphs(checkpoint.files)
    samples: dict[str | None, _Samples] = {}
    for name, graph in graphs.items():
        samples[name] = _Samples(graph, samples.get(graph.after), Export.cases_in(folder, name), settings)
    pipeline = FactoryPipeline(
        measures={name: measure_of(graph) for name, graph in graphs.items()},
        fed_by={name: graph.after for name, graph in graphs.items() if graph.after},
    )
    untested: list[str] = []
    return Exportable(pipeline, [own.network(untested) for own in samples.values()], untested=untested)


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    def load_graph(name: str) -> Model:
        module = Named(build_graphs(checkpoint.files)[name])
        return partial(answer, module, outputs=module.outputs)

    return load_graph


class _Samples:
    """One graph's batches. Its answers are recorded before the next graph's are made from them."""

    def __init__(self, graph: Graph, earlier: Self | None, cases: Cases, settings: ExportSettings) -> None:
        self._graph, self._earlier, self._cases, self._settings = graph, earlier, cases, settings
        self._name, self._module = graph.name, Named(graph)
        self._numbers: list[int] = []
        """Each row's place among the samples of the chain's first graph."""
        self._notes = [FAKE_QUANTIZATION_NOTE] if self._module.learned_scales else []

    def network(self, untested: list[str]) -> Network:
        graph, module = self._graph, self._module
        return Network(
            name=graph.name,
            module=module,
            outputs=graph.outputs,
            example=None,
            batches=lambda: chain(self._rows(untested), self._probes(), self._beyond()),
            name_axes=partial(declared_axes, graph, untested),
            blame=lambda where: users_fault(f"{where}: forward"),
            variants=tuple(name for name in VARIANTS if name in (graph.variants or ())) or None,
            report=dict(graph.report),
            learned_scales=module.learned_scales,
            notes=self._notes,
        )

    def _rows(self, untested: list[str]) -> Iterator[Batch]:
        name, labels = self._name, self._graph.labels
        rows = self._fed_rows(self._earlier) if self._earlier else self._own_rows(untested)
        label_at = _Cursor(labels, f"The labels of '{name}'")
        first: Tensors | None = None
        progress.report(f"running PyTorch on the samples of {name}")
        for number, group, inputs, origin in rows:
            where = f"Sample {number + 1} of '{name}'"
            self._module.check_fit(inputs, where)
            first = first or inputs
            _check_alike(inputs, first, where)
            self._numbers.append(number)
            truth = None if labels is None else pack_label(label_at(number))
            yield Batch(group, inputs, where, truth, origin=origin)
        if first is None:
            raise BadInput(f"The graph '{name}' has no samples. Give it real ones, the more the better.")

    def _own_rows(self, untested: list[str]) -> Iterator[Row]:
        """One sample in four tunes. A repeated one is dropped, so that none both tunes and judges."""
        given, most, seed = self._graph.samples, self._settings.max_samples, self._settings.seed
        every = guarded(() if given is None else given, f"The samples of '{self._name}'")
        distinct = _distinct(map(self._arrays, islice(every, most)))
        head = list(islice(distinct, FEWEST_TO_SPLIT))
        splits = len(head) == FEWEST_TO_SPLIT
        for count, (number, inputs) in enumerate(chain(head, distinct)):
            four, place = divmod(count, TUNING_SHARE)
            drawn = random.Random(f"{seed} {four}").randrange(TUNING_SHARE) if seed else TUNING_SHARE - 1
            tunes = splits and place == drawn and four < MOST_TUNING_ROWS
            yield number, "tuning" if tunes else "held-out", inputs, {}
        if next(every, None) is not None:
            untested.append(f"the samples of {self._name} after the first {most}")

    def _fed_rows(self, earlier: Self) -> Iterator[Row]:
        given, cases = self._graph.samples, map(read_case, earlier._cases.in_order("tuning", "held-out"))
        sample_at = _Cursor(repeat({}) if given is None else given, f"The samples of '{self._name}'")
        for number, case in zip(earlier._numbers, cases, strict=True):
            own = _prefixed(self._name, self._arrays(sample_at(number)))
            origin = (case.origin or _prefixed(earlier._name, case.inputs)) | own
            sample = {key.partition("/")[2]: array for key, array in origin.items()}
            if (inputs := self._module.fed_inputs(self._graph.feed, sample, case.expected)) is not None:
                yield number, case.header.group, inputs, origin
        if not self._cases.paths("held-out"):
            raise BadInput(
                f"The feed of '{self._name}' returns None for every held-out sample, so none is left to "
                "judge its files. Make it return the graph's inputs, or give samples that it keeps."
            )
        if (kept := len(self._numbers)) < (offered := len(earlier._numbers)):
            self._notes.append(f"The feed of {self._name} skips {offered - kept} of {offered} samples.")

    def _arrays(self, sample: object) -> Tensors:
        return self._module.arrays(sample, f"A sample of '{self._name}'")

    def _probes(self) -> Iterator[Batch]:
        """The held-out samples of the least, the usual and the greatest size, and the test vectors."""
        held_out = self._cases.paths("held-out")
        ordered = sorted(held_out, key=_size)
        chosen: dict[Group, int] = {"shortest": 0, "typical": len(ordered) // 2, "longest": -1}
        for group, place in chosen.items():
            case = read_case(ordered[place])
            yield Batch(group, case.inputs, f"A sample of '{self._name}'", origin=case.origin)
        made_up = Batch("vector", _made_up(read_case(ordered[0]).inputs), "A made-up sample", optional=True)
        yield made_up
        for path in held_out[: self._settings.share_rows]:
            yield replace(made_up, inputs=read_case(path).inputs)

    def _beyond(self) -> Iterator[Batch]:
        """The largest sample, and the same with each axis doubled, to show a branch that tracing froze."""
        paths, declared = self._cases.paths("tuning", "held-out"), self._graph.axes.values()
        largest = read_case(max(paths, key=_size))
        batch = Batch("beyond", largest.inputs, "The largest sample", origin=largest.origin, optional=True)
        yield batch
        labels = [label for axes in declared if isinstance(axes, Mapping) for label in axes.values()]
        # A doubled axis would break a stated relation, or the link to the samples of the earlier graph.
        if self._earlier or not all(str(label).isidentifier() for label in labels):
            return
        seen = [{name: array.shape for name, array in read_case(path).inputs.items()} for path in paths]
        for axes in varying_together(seen).values():
            doubled = dict(largest.inputs)
            for name, axis in axes:
                doubled[name] = np.concatenate([doubled[name]] * 2, axis=axis)
            yield replace(batch, inputs=doubled)


class _Cursor:
    """The items of an iterable at rising places."""

    def __init__(self, items: Iterable[Any] | None, what: str) -> None:
        self._items, self._what = enumerate(guarded(() if items is None else items, what)), what

    def __call__(self, place: int) -> Any:
        for reached, item in self._items:
            if reached == place:
                return item
        raise BadInput(f"{self._what} end before sample {place + 1}. Give one for each sample.")


def _size(case: Path) -> int:
    return sum(array.size for array in read_case(case).inputs.values())


def _distinct(samples: Iterable[Tensors]) -> Iterator[tuple[int, Tensors]]:
    seen = set()
    for number, sample in enumerate(samples):
        if (content := input_digest(sample)) not in seen:
            seen.add(content)
            yield number, sample


def _check_alike(inputs: Tensors, first: Tensors, where: str) -> None:
    ours, theirs = (
        {f"{name} ({array.dtype}, {array.ndim} axes)" for name, array in side.items()}
        for side in (inputs, first)
    )
    if ours != theirs:
        raise BadInput(
            f"{where} has {', '.join(sorted(ours - theirs)) or 'nothing'} where the first has "
            f"{', '.join(sorted(theirs - ours)) or 'nothing'}. Give all samples the same inputs."
        )


def _prefixed(graph: str, tensors: Tensors) -> Tensors:
    return {f"{graph}/{name}": array for name, array in tensors.items()}


def _made_up(like: Tensors) -> Tensors:
    """Inputs that can be published: they have only the shapes, types and rough range of the user's."""
    generator = np.random.default_rng(0)

    def draw(array: Any) -> Any:
        if array.dtype.kind != "f":
            return np.ones_like(array) if array.dtype.kind == "b" else np.zeros_like(array)
        finite = array[np.isfinite(array)]
        least, most = (float(f"{end:.1g}") for end in (finite.min(), finite.max())) if finite.size else (0, 1)
        low = -1 if (array < 0).any() else 0
        if least <= low + 0.5 and most >= 0.5:
            return np.asarray(generator.uniform(low, 1, array.shape).round(3), array.dtype)
        # A calibrated file clips what lies far outside the range of the samples.
        return np.asarray(least + (most - least) * generator.random(array.shape).round(3), array.dtype)

    return {name: draw(array) for name, array in like.items()}
