"""`test_vectors.json`: a few inputs with PyTorch's answers, for checking a release wherever it ends up.

The gate holds each file to them, and then writes them with the tolerances that the files need.
Released files must open for ever: add fields with defaults, and never rename or remove one.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from onnxship.core.errors import OnnxshipError, first_line
from onnxship.core.manifest import VECTORS, Figure, Verdict
from onnxship.core.tensors import LOGITS_TO_KEEP, Array, Model, Tensors, is_cache, present_of
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case, Cases, read_case
from onnxship.gate.distance import MAX_TOLERANCE, WrongAnswer, masked_positions
from onnxship.runtimes.runner import Runner
from onnxship.verify.file_set import FileSet
from onnxship.verify.raw_input import RawVectors

MOST_VALUES = 4096
# Another runtime rounds differently, which moves a lossy file about as far again as it is from PyTorch.
HEADROOM = 3
FLOAT_NOISE, LOSSY_NOISE = 1e-3, 1e-2
ROWS_FOR_THE_SCALE = 16

Gaps = list[tuple[str, "Values", Array]]
"""For each output of each vector: its name, PyTorch's values, and how far the file is from each of them."""


class Values(BaseModel):
    dtype: str
    shape: list[int]
    every: int = 1
    """Of a large output, only every so many values are kept, from the first on."""
    values: list[bool | int | float | None]
    """In row-major order. None stands where an output is padding or masked.

    A decoder's state starts as zeros, and has no values here.
    """

    def as_input(self) -> Array:
        return np.array(self.values or np.zeros(self.shape), self.dtype).reshape(self.shape)

    def gaps(self, output: Array) -> Array:
        """How far `output` is from each of these values. Infinite for NaN, and for another shape."""
        expected = np.array(self.values, float)
        actual = output.ravel()[:: self.every] if list(output.shape) == self.shape else np.nan
        gaps = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
        return np.where(np.isnan(expected), 0, gaps)


class Vector(BaseModel):
    graph: str
    raw: dict[str, str]
    """The texts that the inputs were made from, if any."""
    inputs: dict[str, Values]
    expected: dict[str, Values]
    later_steps: list["Vector"] = []
    """A decoder's next calls. Each has the inputs that change, and takes `present.*` as its past."""


class Vectors(BaseModel):
    format_version: Literal[1] = 1
    vectors: list[Vector]
    tolerances: dict[str, dict[str, dict[str, float]]]
    """`{graph: {file: {output: the largest absolute difference that is still right}}}`"""
    from_raw_input: RawVectors = RawVectors()


def read_vectors(text: bytes) -> Vectors:
    return Vectors.model_validate_json(text)


def check_vectors(folder: Path, runner: Runner, but: Collection[str] = ()) -> list[str]:
    """Run every released file on its vectors, `but` those named, and say what is wrong."""
    record, problems = read_vectors((folder / VECTORS).read_bytes()), []
    for graph, files in record.tolerances.items():
        own = [vector for vector in record.vectors if vector.graph == graph]
        for file, tolerances in ((file, limits) for file, limits in files.items() if file not in but):
            if all(value is None for it in own for out in it.expected.values() for value in out.values):
                problems.append(f"{file} has no test vector to check it with. Ship it with --share-rows")
                continue
            distances: dict[str, float] = defaultdict(float)
            try:
                for output, expected, actual in replay(runner.open(folder / file), own):
                    distances[output] = max(distances[output], expected.gaps(actual).max(initial=0))
            except Exception as error:
                problems.append(f"{file} does not run: {first_line(error)}")
                continue
            problems += [
                f"{file} is {distance:.3g} from PyTorch in {output}, and may be {tolerances[output]:g}"
                for output, distance in distances.items()
                if distance > tolerances[output]
            ]
    return problems


def _every_output(vectors: list[Vector]) -> list[tuple[str, Values]]:
    """Of all their steps, in the order of `replay`."""
    return [item for it in vectors for step in (it, *it.later_steps) for item in step.expected.items()]


def replay(model: Model, vectors: list[Vector]) -> Iterator[tuple[str, Values, Array]]:
    """For each output of each step: its name, PyTorch's values, and the model's."""
    for vector in vectors:
        inputs: Tensors = {LOGITS_TO_KEEP: np.array([0])}  # A decoder may give only the last by default.
        for step in (vector, *vector.later_steps):
            inputs |= {name: values.as_input() for name, values in step.inputs.items()}
            outputs = model(inputs)
            yield from ((name, expected, outputs[name]) for name, expected in step.expected.items())
            # What is cached of an encoder comes with the first step, and is empty after it.
            cached = {name: outputs.get(present_of(name)) for name in inputs if is_cache(name)}
            inputs |= {name: array for name, array in cached.items() if array is not None and array.size}


def vectors_of(graph: str, cases: Cases) -> list[Vector]:
    vectors: list[Vector] = []
    for case in filter(_fits_json, map(read_case, cases.in_order("vector", "vector-step"))):
        vector = _vector_of(graph, case)
        (vectors if case.header.group == "vector" else vectors[-1].later_steps).append(vector)
    return vectors


def _fits_json(case: Case) -> bool:
    """An infinite input, as in an additive mask, would be written as null and read back as NaN."""
    return not any(np.isinf(array).any() for array in case.inputs.values())


def _vector_of(graph: str, case: Case) -> Vector:
    inputs = {
        name: Values(dtype=array.dtype.name, shape=array.shape, values=_listed(name, array))
        for name, array in case.inputs.items()
    }
    expected = {}
    for name, answer in case.expected.items():
        whole = np.full(case.header.shapes[name], np.nan)
        whole[case.real.get(name, ...)] = np.where(masked_positions(answer), np.nan, answer)
        every = (whole.size // MOST_VALUES) | 1  # Odd, so that it does not keep hitting the same columns.
        digits = 7 if answer.dtype.kind == "f" else 17
        kept = [None if np.isnan(it) else float(f"{it:.{digits}g}") for it in whole.ravel()[::every]]
        expected[name] = Values(dtype=answer.dtype.name, shape=whole.shape, every=every, values=kept)
    return Vector(graph=graph, raw=case.header.raw, inputs=inputs, expected=expected)


def _listed(name: str, array: Array) -> list[float]:
    """A float is written with the fewest digits that give it back in its own type."""
    if re.fullmatch(r"past_(conv|ssm|recurrent)[.\d]+", name) and not array.any():
        return []
    if array.dtype.kind == "f":
        return [float(str(value)) for value in array.ravel()]
    return array.ravel().tolist()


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
        distances = files.kept(lambda: _gaps_of(files.open(graph), vectors), "vectors")
        gaps = [(*it, gap) for it, gap in zip(_every_output(vectors), distances, strict=True)]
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

    def write(
        self, folder: Path, verdicts: list[Verdict], runners: Collection[Runner], raw: RawVectors
    ) -> None:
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
        record = Vectors(vectors=vectors, tolerances=tolerances, from_raw_input=raw)
        (folder / VECTORS).write_text(record.model_dump_json() + "\n", encoding="utf-8")

    def _largest_value(self, graph: str, output: str) -> float:
        """Of PyTorch's. Vectors that happen to be near zero are held to the usual size of a real answer."""
        own = (it for name, it in _every_output(self._vectors[graph]) if name == output)
        in_vectors = max((abs(value or 0) for it in own for value in it.values), default=0)
        rows = map(read_case, self._exported.cases(graph).paths("held-out")[:ROWS_FOR_THE_SCALE])
        answers = [row.expected[output].astype(float) for row in rows if output in row.expected]
        sizes = [np.abs(answer[~masked_positions(answer)]).max(initial=0) for answer in answers]
        return max(float(in_vectors), float(np.median(sizes or [0])))


def _gaps_of(model: Model, vectors: list[Vector]) -> list[Array]:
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
        for place in np.flatnonzero(gap > 0):
            expected.values[place] = None
