"""A short check, for a runtime that is too slow here for the whole gate.

So few answers cannot be held to a budget. Instead, the file must be as close to PyTorch there as it is in
this machine's ONNX Runtime, where it has passed the whole gate.
"""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import first_line
from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Model
from onnxship.export.record import Export
from onnxship.gate.cases import read_case
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.gate.judge import Finding
from onnxship.gate.misses import SPOT_CHECKED
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.runner import Runner
from onnxship.verify.vectors import Vector, replay, vector_of, vectors_of

# Activations are rounded a little differently in each runtime.
LEEWAY = 1.5
# In seconds on one core. A GPU that is emulated in software takes some 400 times as long.
USUAL_WORK, MOST_WORK = 0.25, 2


def choose_vectors(exported: Export, graph: str) -> list[Vector]:
    """The test vectors and a padded batch, as many as take about a minute. Empty if one takes far longer."""
    cases, fp32 = exported.cases(graph), Export.graph_in(exported.folder, graph)
    vectors = vectors_of(graph, cases) or [
        vector_of(graph, read_case(it)) for it in cases.paths("held-out")[:3]
    ]
    if exported.pipeline.single_call and (batches := cases.paths("ragged")):
        vectors.insert(1, vector_of(graph, read_case(min(batches, key=lambda path: path.stat().st_size))))
    model, work = OnnxRuntime(threads=1).open(fp32), 0.0
    chosen: list[Vector] = []
    for vector in vectors:
        started = time.thread_time()
        list(replay(model, vector))
        seconds = time.thread_time() - started
        if work + seconds <= (USUAL_WORK if chosen else MOST_WORK):
            chosen, work = [*chosen, vector], work + seconds
    return chosen


def spot_check(runner: Runner, path: Path, vectors: list[Vector], gate: list[Figure]) -> Finding:
    """`gate` has the file's figures on the held-out rows, which steady the limit."""
    progress.report(path.name)
    here = _relative_errors(OnnxRuntime(threads=1).open(path), vectors)
    usual = {it.output: it.value or 0 for it in gate if (it.name, it.group) == ("relative_error", "held-out")}
    try:
        there = _relative_errors(runner.open(path), vectors)
    except (RuntimeError, ValueError) as error:
        return Finding(reason=f"it does not run: {first_line(error)}")
    return Finding.of(
        [
            Figure(
                name="relative_error",
                output=output,
                value=error if np.isfinite(error) else None,
                count=len(vectors),
                unit=SPOT_CHECKED,
                at_most=max(LEEWAY * here[output], LEEWAY * usual.get(output, 0), RMS_TOLERANCE),
            )
            for output, error in there.items()
        ]
    )


def _relative_errors(model: Model, vectors: list[Vector]) -> dict[str, float]:
    """For each output, the RMS difference from PyTorch as a share of the spread of PyTorch's values."""
    pairs: dict[str, list[Array]] = defaultdict(list)
    for vector in vectors:
        for output, expected, actual in replay(model, vector):
            pairs[output].append(expected.paired_with(actual))
    errors = {}
    for output, parts in pairs.items():
        theirs, ours = np.concatenate(parts, axis=1)
        errors[output] = float(np.sqrt(np.mean((ours - theirs) ** 2)) / (theirs.std() or 1))
    return errors
