"""A factory's graphs and their samples, as networks."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.tensors import Tensors
from onnxship.core.variants import VARIANTS
from onnxship.export.axes import varying_together
from onnxship.export.factory import fake_quantization
from onnxship.export.factory.axes import declared_axes
from onnxship.export.factory.calls import Named, fed_inputs, pack_label
from onnxship.export.factory.graph import Graph
from onnxship.export.network import Batch, Network
from onnxship.export.record import ExportSettings
from onnxship.gate.cases import MOST_TUNING_ROWS, TUNING_SHARE, Cases, Group, read_case
from onnxship.pipelines.selection import FEWEST_TO_SPLIT, input_digest
from onnxship.pipelines.user_code import guarded, users_fault


@dataclass(frozen=True)
class _Row:
    number: int
    """The row's place among the samples of the chain's first graph."""
    group: Group
    inputs: Tensors
    origin: Tensors


class Networks:
    """Record each network's answers before making the next one's batches, which may come from them."""

    def __init__(
        self, graphs: Mapping[str, Graph], cases_of: Callable[[str], Cases], settings: ExportSettings
    ) -> None:
        self._graphs, self._cases_of, self._settings = graphs, cases_of, settings
        self._numbers: dict[str, list[int]] = {name: [] for name in graphs}
        self.untested: list[str] = []

    def __iter__(self) -> Iterator[Network]:
        for graph in self._graphs.values():
            module = Named(graph)
            yield Network(
                name=graph.name,
                module=module,
                outputs=graph.outputs,
                example=None,
                batches=partial(self._batches, graph, module),
                name_axes=partial(declared_axes, graph, self.untested),
                blame=lambda where: users_fault(f"{where}: forward"),
                variants=tuple(name for name in VARIANTS if name in (graph.variants or ())) or None,
                report=dict(graph.report),
                learned_scales=module.learned_scales,
                notes=[fake_quantization.NOTE] if module.learned_scales else [],
            )

    def _batches(self, graph: Graph, module: Named) -> Iterator[Batch]:
        rows = self._fed_rows(graph, module) if graph.after else self._own_rows(graph, module)
        label_at = _Cursor(graph.labels, f"The labels of '{graph.name}'")
        first: Tensors | None = None
        progress.report(f"running PyTorch on the samples of {graph.name}")
        for row in rows:
            where = f"Sample {row.number + 1} of '{graph.name}'"
            module.check_fit(row.inputs, where)
            first = first or row.inputs
            _check_alike(row.inputs, first, where)
            self._numbers[graph.name].append(row.number)
            truth = None if graph.labels is None else pack_label(label_at(row.number))
            yield Batch(row.group, row.inputs, where, truth, origin=row.origin)
        if first is None:
            raise BadInput(
                f"The graph '{graph.name}' has no samples. Give it real ones, the more the better."
            )
        yield from self._probes(graph.name)
        yield from self._beyond(graph)

    def _own_rows(self, graph: Graph, module: Named) -> Iterator[_Row]:
        """One sample in four tunes. A repeated one is dropped, so that none both tunes and judges."""
        every = guarded(() if graph.samples is None else graph.samples, f"The samples of '{graph.name}'")
        most, seed = self._settings.max_samples, self._settings.seed
        samples = islice(every, most)
        distinct = _distinct(module.arrays(sample, f"A sample of '{graph.name}'") for sample in samples)
        head = list(islice(distinct, FEWEST_TO_SPLIT))
        splits = len(head) == FEWEST_TO_SPLIT
        for count, (number, inputs) in enumerate(chain(head, distinct)):
            four, place = divmod(count, TUNING_SHARE)
            drawn = random.Random(f"{seed} {four}").randrange(TUNING_SHARE) if seed else TUNING_SHARE - 1
            tunes = splits and place == drawn and four < MOST_TUNING_ROWS
            yield _Row(number, "tuning" if tunes else "held-out", inputs, {})
        if next(every, None) is not None:
            self.untested.append(f"the samples of {graph.name} after the first {most}")

    def _fed_rows(self, graph: Graph, module: Named) -> Iterator[_Row]:
        assert graph.after
        earlier = self._cases_of(graph.after).in_order("tuning", "held-out")
        sample_at = _Cursor(
            repeat({}) if graph.samples is None else graph.samples, f"The samples of '{graph.name}'"
        )
        for number, case in zip(self._numbers[graph.after], map(read_case, earlier), strict=True):
            own = module.arrays(sample_at(number), f"A sample of '{graph.name}'")
            origin = (case.origin or _prefixed(graph.after, case.inputs)) | _prefixed(graph.name, own)
            sample = {key.partition("/")[2]: array for key, array in origin.items()}
            yield _Row(number, case.header.group, fed_inputs(graph, module, sample, case.expected), origin)

    def _probes(self, name: str) -> Iterator[Batch]:
        """The held-out samples of the least, the usual and the greatest size, and the test vectors."""
        held_out = self._cases_of(name).paths("held-out")
        ordered = sorted(held_out, key=_size)
        chosen: dict[Group, int] = {"shortest": 0, "typical": len(ordered) // 2, "longest": -1}
        for group, place in chosen.items():
            case = read_case(ordered[place])
            yield Batch(group, case.inputs, f"A sample of '{name}'", origin=case.origin)
        made_up = Batch("vector", _made_up(read_case(ordered[0]).inputs), "A made-up sample", optional=True)
        yield made_up
        for path in held_out[: self._settings.share_rows]:
            yield replace(made_up, inputs=read_case(path).inputs)

    def _beyond(self, graph: Graph) -> Iterator[Batch]:
        """The largest sample, and the same with each axis doubled, to show a branch that tracing froze."""
        paths = self._cases_of(graph.name).paths("tuning", "held-out")
        largest = read_case(max(paths, key=_size))
        batch = Batch("beyond", largest.inputs, "The largest sample", origin=largest.origin, optional=True)
        yield batch
        labels = [
            label for axes in graph.axes.values() if isinstance(axes, Mapping) for label in axes.values()
        ]
        # A doubled axis would break a stated relation, or the link to the samples of the earlier graph.
        if graph.after or not all(str(label).isidentifier() for label in labels):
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
