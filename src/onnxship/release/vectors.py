"""`test_vectors.json`: a few inputs with PyTorch's answers, for checking a release wherever it ends up.

Released files must open for ever: add fields with defaults, and never rename or remove one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from onnxship.errors import first_line
from onnxship.gate.cases import Array, Case, Cases, Tensors, read_case
from onnxship.gate.distance import masked_positions
from onnxship.manifest import Verdict
from onnxship.variants import VARIANTS

VECTORS = "test_vectors.json"
MOST_VALUES = 4096
# Another runtime rounds differently, which moves a lossy file about as far again as it is from PyTorch.
HEADROOM = 3
FLOAT_NOISE, LOSSY_NOISE = 1e-3, 1e-2


class Values(BaseModel):
    dtype: str
    shape: list[int]
    every: int = 1
    """Of a large output, only every so many values are kept, from the first on."""
    values: list[bool | int | float | None]
    """In row-major order. None stands where an output is padding or masked."""

    def as_input(self) -> Array:
        return np.array(self.values, self.dtype).reshape(self.shape)

    def distance(self, output: Array) -> float:
        """The largest difference between `output` and these values."""
        if list(output.shape) != self.shape:
            return float("inf")
        expected, actual = np.array(self.values, float), output.ravel()[:: self.every].astype(float)
        gaps = np.abs(actual - expected)[~np.isnan(expected)]
        return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


class Vector(BaseModel):
    graph: str
    raw: dict[str, str]
    """The texts that the inputs were made from, if any."""
    inputs: dict[str, Values]
    expected: dict[str, Values]


class Vectors(BaseModel):
    format_version: Literal[1] = 1
    vectors: list[Vector]
    tolerances: dict[str, dict[str, dict[str, float]]]
    """`{graph: {file: {output: the largest absolute difference that is still right}}}`"""


def read_vectors(text: bytes) -> Vectors:
    return Vectors.model_validate_json(text)


def write_vectors(
    folder: Path,
    verdicts: list[Verdict],
    cases_of: Callable[[str], Cases],
    session_of: Callable[[str], Callable[[Tensors], Tensors]],
) -> None:
    graphs = dict.fromkeys(verdict.graph for verdict in verdicts)
    vectors = [
        _vector(graph, read_case(path)) for graph in graphs for path in cases_of(graph).paths("vector")
    ]
    tolerances: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    released = [verdict for verdict in verdicts if verdict.released]
    gaps: dict[str, dict[int, dict[str, float]]] = {}
    for verdict in released:
        session = session_of(verdict.file)
        gaps[verdict.file] = {
            n: _distances(session, [v]) for n, v in enumerate(vectors) if v.graph == verdict.graph
        }
        del session
    # A made-up input may be one on which a lossy file gives another shape, and then it can check nothing.
    useless = {n for own in gaps.values() for n, gap in own.items() if np.isinf(list(gap.values())).any()}
    for verdict in released:
        usable = {number: gap for number, gap in gaps[verdict.file].items() if number not in useless}
        own = [vectors[number] for number in usable]
        worst = {
            output: max(gap[output] for gap in usable.values())
            for vector in own
            for output in vector.expected
        }
        noise = LOSSY_NOISE if VARIANTS[verdict.variant].lossy else FLOAT_NOISE
        tolerances[verdict.graph][verdict.file] = {
            output: float(f"{max(HEADROOM * distance, noise * _scale(own, output)):.3g}")
            for output, distance in worst.items()
        }
    written = Vectors(
        vectors=[vector for n, vector in enumerate(vectors) if n not in useless], tolerances=tolerances
    ).model_dump_json()
    (folder / VECTORS).write_text(written + "\n", encoding="utf-8")


def check_vectors(folder: Path) -> list[str]:
    """Run every released file on its vectors, and say what is wrong."""
    from onnxship.machine import thread_count
    from onnxship.runtime import Session

    record, problems = read_vectors((folder / VECTORS).read_bytes()), []
    for graph, files in record.tolerances.items():
        own = [vector for vector in record.vectors if vector.graph == graph]
        for file, tolerances in files.items():
            try:
                distances = _distances(Session(folder / file, thread_count(None)), own)
            except Exception as error:
                problems.append(f"{file} does not run: {first_line(error)}")
                continue
            problems += [
                f"{file} is {distance:.3g} from PyTorch in {output}, and may be {tolerances[output]:g}"
                for output, distance in distances.items()
                if distance > tolerances[output]
            ]
    return problems


def _distances(model: Callable[[Tensors], Tensors], vectors: list[Vector]) -> dict[str, float]:
    distances: dict[str, float] = {}
    for vector in vectors:
        outputs = model({name: values.as_input() for name, values in vector.inputs.items()})
        for name, expected in vector.expected.items():
            distances[name] = max(distances.get(name, 0), expected.distance(outputs[name]))
    return distances


def _scale(vectors: list[Vector], output: str) -> float:
    return max((abs(value or 0) for vector in vectors for value in vector.expected[output].values), default=0)


def _vector(graph: str, case: Case) -> Vector:
    inputs = {
        name: Values(dtype=a.dtype.name, shape=a.shape, values=_listed(a)) for name, a in case.inputs.items()
    }
    expected = {}
    for name, answer in case.expected.items():
        whole = np.full(case.header.shapes[name], np.nan)
        whole[case.real.get(name, ...)] = np.where(masked_positions(answer), np.nan, answer)
        every = whole.size // MOST_VALUES | 1 if whole.size > MOST_VALUES else 1
        kept = [None if np.isnan(value) else float(f"{value:.7g}") for value in whole.ravel()[::every]]
        expected[name] = Values(dtype=answer.dtype.name, shape=whole.shape, every=every, values=kept)
    return Vector(graph=graph, raw=case.header.raw, inputs=inputs, expected=expected)


def _listed(array: Array) -> list[float]:
    """A float is written with the fewest digits that give it back in its own type."""
    return (
        [float(str(value)) for value in array.ravel()] if array.dtype.kind == "f" else array.ravel().tolist()
    )
