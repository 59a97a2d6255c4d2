"""A short check of a file in a second runtime, on a few cases that include a long input and a padded batch.

So few answers cannot be held to a budget. Instead, a lossy file must be as close to PyTorch there as it is in
this machine's ONNX Runtime, where it went through the whole gate. An exact file is held to its tolerance.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from os.path import getsize
from pathlib import Path

from onnxship.core import progress
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Figure
from onnxship.core.store import remembered
from onnxship.core.tensors import Tensors
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.cases import Cases, read_case
from onnxship.gate.distance import RMS_TOLERANCE, Distance, WrongAnswer
from onnxship.gate.judge import Finding, answer_of, distance_on
from onnxship.gate.wording import SPOT_CHECKED
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.verify.file_set import FileSet

# Activations are rounded a little differently in each runtime.
LEEWAY = 1.5
# In seconds on one core. A GPU that is emulated in software takes some 400 times as long.
USUAL_WORK, MOST_WORK = 0.25, 2
LONG = 128
"""Runtimes change kernels with the shape. So many tokens are beyond the thresholds that we know of."""
REAL_ROWS = 3


def check_affordably(files: FileSet, gate: list[Figure], *, must: bool) -> Finding | None:
    """For an emulator: a long input if one is quick enough, and as many others as take about a minute.

    None if that shows nothing: short inputs can show a fault, but not that there is none. Where the file
    `must` pass, it gets a long input however slow that is.
    """
    cases, work = files.exported.cases(files.graph), _timer(files.exported, files.graph)
    long = next((path for path in _long_inputs(cases) if must or work(path) <= MOST_WORK), None)
    chosen, spent = [long] if long else [], 0.0
    padded = sorted(cases.paths("ragged"), key=getsize)[:1]
    for path in (*padded, *cases.paths("shortest"), *cases.paths("held-out")[:REAL_ROWS]):
        if path not in chosen and spent + work(path) <= (USUAL_WORK if chosen else MOST_WORK):
            chosen, spent = [*chosen, path], spent + work(path)
    found = check_spots(files, chosen, gate)
    if found.reason and files.runner.emulates_cpu and VARIANTS[files.variant].half:
        # ARM computes in fp16 where x86 widens it. Only the budget can say whether that error is too much.
        return files.judge(files.files[files.graph].name)
    return found if chosen and (long or found.reason) else None


def check_spots(files: FileSet, paths: list[Path], gate: list[Figure]) -> Finding:
    """`gate` has the figures that the whole gate gave in this machine's runtime."""

    def distance(there: FileSet) -> Distance:
        what, graphs = [path.name for path in paths], files.exported.pipeline.graphs_for(files.graph)
        tracked = progress.track(paths, there.naming("spot check"))
        return there.kept(lambda: distance_on(there.answering(), tracked), [files.graph, what], graphs)

    try:
        found = distance(files)
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    return spot_check(found, distance(files.in_ours()) if VARIANTS[files.variant].lossy else None, gate)


def spot_check(found: Distance, usual: Distance | None, gate: list[Figure]) -> Finding:
    """`usual` is a lossy file's distance in our runtime, and `gate` its figures, which steady the limit."""
    if usual is None:
        return Finding.of(found.float_errors())
    if not (figures := found.relative_errors()):  # Its outputs are all whole numbers.
        return Finding.of([*map(_about_as_often, found.float_errors(), usual.float_errors())])
    on_rows = [it for it in gate if (it.name, it.group) == ("relative_error", "held-out")]
    for figure in figures:
        known = (it.value or 0 for it in (*usual.relative_errors(), *on_rows) if it.output == figure.output)
        figure.at_most = max(LEEWAY * max(known), RMS_TOLERANCE)
        figure.unit, figure.group = SPOT_CHECKED, None
    return Finding.of(figures)


def _about_as_often(there: Figure, here: Figure) -> Figure:
    changed = LEEWAY * (1 - (here.value or 0)) + 1 / max(here.count, 1)
    return there.model_copy(update={"at_least": 1 - changed})


def _long_inputs(cases: Cases) -> Iterator[Path]:
    """The cheapest first. A graph without a case of its longest shape has only one shape."""
    longest = cases.paths("longest")
    for path in (*cases.paths("typical"), *sorted(cases.paths("held-out"), key=getsize)[-1:]):
        if not longest or _length(read_case(path).inputs) >= LONG:
            yield path
    yield from longest


def _length(inputs: Tensors) -> int:
    """That of a row's mask or, without one, how many values the row has."""
    rows = {name: array[0] for name, array in inputs.items() if array.ndim > 1 and len(array)}
    masks = [row.shape[-1] for name, row in rows.items() if name.endswith("mask")]
    return max(masks or [row.size for row in rows.values()], default=0)


def _timer(exported: Export, graph: str) -> Callable[[Path], float]:
    """Gives the seconds that the graph, and no other of its pipeline, works on a case."""
    plain = cache(lambda name: OnnxRuntime(threads=1).open(exported.graph(name)))
    calls: list[float] = []

    def timed(inputs: Tensors) -> Tensors:
        model, started = plain(graph), time.thread_time()
        outputs = model(inputs)
        calls.append(time.thread_time() - started)
        return outputs

    def seconds(path: Path) -> float:
        calls.clear()
        answer_of(exported.pipeline.answering(graph, timed, plain), read_case(path))
        return sum(calls)

    key = [exported.digest, graph, describe_machine(1)]
    return lambda path: remembered([key, path.name], partial(seconds, path), force=False)
