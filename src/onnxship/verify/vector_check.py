"""Holding each file to the test vectors, and writing them with the tolerances that the files need."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np

from onnxship.core.errors import OnnxshipError, first_line
from onnxship.core.manifest import VECTORS, Figure, Verdict
from onnxship.core.tensors import Array, Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.distance import MAX_TOLERANCE, WrongAnswer, masked_positions
from onnxship.runtimes.runner import Runner
from onnxship.verify.file_set import FileSet
from onnxship.verify.vectors import Values, Vector, Vectors, every_output, replay, vectors_of

# Another runtime rounds differently, which moves a lossy file about as far again as it is from PyTorch.
HEADROOM = 3
FLOAT_NOISE, LOSSY_NOISE = 1e-3, 1e-2
ROWS_FOR_THE_SCALE = 16

Gaps = list[tuple[str, Values, Array]]
"""For each output of each vector: its name, PyTorch's values, and how far the file is from each of them."""


class VectorCheck:
    """A tolerance is never above the limit that the file met, so that a wrong file cannot be within it."""

    def __init__(self, exported: Export) -> None:
        self._exported = exported
        self._vectors = {it.name: vectors_of(it.name, exported.cases(it.name)) for it in exported.graphs}
        self._gaps: dict[str, dict[str, Gaps]] = defaultdict(dict)
        """By file and runner."""
        self._limits: dict[str, float] = {}
        self._scale = cache(self._largest_value)

    def run(self, files: FileSet) -> list[Figure]:
        """`vector_error` for each output of floats. Raises `WrongAnswer` for NaN or a wrong shape."""
        graph, vectors, variant = files.graph, self._vectors[files.graph], VARIANTS[files.variant]
        distances = files.kept(lambda: _replay(files.open(graph), vectors), "vectors")
        gaps = [(*it, gap) for it, gap in zip(every_output(vectors), distances, strict=True)]
        file, budget = variant.file(graph), Budget({}, files.settings.budget, files.variant)
        self._gaps[file][files.runner.key] = gaps
        limit = self._limits[file] = (budget.limit("vector_error") or 0) if variant.lossy else MAX_TOLERANCE
        figures, count = [], len(vectors)
        for output, gap in _largest(gaps).items():
            scale = self._scale(graph, output)
            value = gap / scale if scale else float(gap > 0)
            figure = Figure(name="vector_error", output=output, value=value, count=count, unit="test vectors")
            figure.at_most = limit
            figures.append(figure)
        return figures

    def write(self, folder: Path, verdicts: list[Verdict], runners: Collection[Runner]) -> None:
        """The tolerances allow for the runner in which a file is furthest from PyTorch."""
        tolerances: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
        for verdict in (verdict for verdict in verdicts if verdict.released):
            gaps = [gap for runner in runners for gap in self._gaps[verdict.file].get(runner.key, [])]
            floats = _largest(gaps)
            noise = LOSSY_NOISE if VARIANTS[verdict.variant].lossy else FLOAT_NOISE
            own = {output: 0.0 for output, _, _ in gaps}
            for output, gap in floats.items():
                scale = self._scale(verdict.graph, output)
                tolerance = min(max(HEADROOM * gap, noise * scale), self._limits[verdict.file] * scale)
                own[output] = max(float(f"{tolerance:.3g}"), gap)
            tolerances[verdict.graph][verdict.file] = own
            _blank_changed_choices([it for it in gaps if it[0] not in floats])
        vectors = [vector for own in self._vectors.values() for vector in own]
        record = Vectors(vectors=vectors, tolerances=tolerances)
        (folder / VECTORS).write_text(record.model_dump_json() + "\n", encoding="utf-8")

    def _largest_value(self, graph: str, output: str) -> float:
        """Of PyTorch's. Vectors that happen to be near zero are held to the usual size of a real answer."""
        own = (it for name, it in every_output(self._vectors[graph]) if name == output)
        in_vectors = max((abs(value or 0) for it in own for value in it.values), default=0)
        rows = map(read_case, self._exported.cases(graph).paths("held-out")[:ROWS_FOR_THE_SCALE])
        answers = [row.expected[output].astype(float) for row in rows if output in row.expected]
        sizes = [np.abs(answer[~masked_positions(answer)]).max(initial=0) for answer in answers]
        return max(float(in_vectors), float(np.median(sizes or [0])))


def _replay(model: Model, vectors: list[Vector]) -> list[Array]:
    try:
        answers = list(replay(model, vectors))
    except OnnxshipError:
        raise
    except Exception as error:
        raise WrongAnswer(f"it does not run on a test vector: {first_line(error)}") from error
    gaps = []
    for output, expected, actual in answers:
        if list(actual.shape) != expected.shape:
            shapes = f"{list(actual.shape)} where PyTorch's has {expected.shape}"
            raise WrongAnswer(f"on a test vector, {output} has shape {shapes}")
        if not np.isfinite(gap := expected.gaps(actual)).all():
            raise WrongAnswer(f"on a test vector, {output} holds NaN or infinity")
        gaps.append(gap)
    return gaps


def _largest(gaps: Gaps) -> dict[str, float]:
    """For each output of floats."""
    largest: dict[str, float] = {}
    for output, expected, gap in gaps:
        if np.dtype(expected.dtype).kind == "f":
            largest[output] = max(largest.get(output, 0), float(gap.max(initial=0)))
    return largest


def _blank_changed_choices(gaps: Gaps) -> None:
    """Whole numbers, such as class ids, must be equal: a tolerance on them would allow any answer.

    A file may change a few, as where a made-up input ties two scores. The gate judges that on real rows.
    """
    for _, expected, gap in gaps:
        expected.values = [
            None if changed else it for it, changed in zip(expected.values, gap > 0, strict=True)
        ]
