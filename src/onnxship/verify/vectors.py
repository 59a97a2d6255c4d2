"""`test_vectors.json`: a few inputs with PyTorch's answers, for checking a release wherever it ends up.

Released files must open for ever: add fields with defaults, and never rename or remove one.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from onnxship.core.errors import first_line
from onnxship.core.machine import thread_count
from onnxship.core.manifest import VECTORS
from onnxship.core.tensors import Array, Model, Tensors, is_cache, present_of
from onnxship.gate.cases import Case, Cases, read_case
from onnxship.gate.distance import masked_positions
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.runner import Runner

MOST_VALUES = 4096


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
        return np.where(
            np.isnan(expected), 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
        )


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


def read_vectors(text: bytes) -> Vectors:
    return Vectors.model_validate_json(text)


def check_vectors(folder: Path, runner: Runner | None = None, but: Collection[str] = ()) -> list[str]:
    """Run every released file on its vectors, `but` those named, and say what is wrong."""
    runner = runner or OnnxRuntime(thread_count(None))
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


def every_output(vectors: list[Vector]) -> list[tuple[str, Values]]:
    """Of all their steps, in the order of `replay`."""
    return [item for it in vectors for step in (it, *it.later_steps) for item in step.expected.items()]


def replay(model: Model, vectors: list[Vector]) -> Iterator[tuple[str, Values, Array]]:
    """For each output of each step: its name, PyTorch's values, and the model's."""
    for vector in vectors:
        inputs: Tensors = {}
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
        (vectors if case.header.group == "vector" else vectors[-1].later_steps).append(vector_of(graph, case))
    return vectors


def _fits_json(case: Case) -> bool:
    """An infinite input, as in an additive mask, would be written as null and read back as NaN."""
    return not any(np.isinf(array).any() for array in case.inputs.values())


def vector_of(graph: str, case: Case) -> Vector:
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
