"""Comparing two models by what PyTorch answered to their test vectors."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from onnxship.core.manifest import VECTORS
from onnxship.core.tensors import Array
from onnxship.export.record import Export
from onnxship.verify.vectors import Vector, read_vectors, vectors_of

Read = Callable[[str], bytes | None]
"""Gives a file of a release by its name, or None if there is none."""
# Other CPUs and thread counts move PyTorch's answers by about 1e-6.
SAME_MODEL = 1e-4


@dataclass(frozen=True)
class Answers:
    """What a model computes, whichever way its files are written."""

    vectors: list[Vector]
    labels: list[str]

    @classmethod
    def of(cls, read: Read) -> Self:
        vectors = []
        with suppress(ValueError):
            vectors = read_vectors(read(VECTORS) or b"").vectors
        return cls(vectors, labels_in(read))

    @classmethod
    def of_export(cls, exported: Export) -> Self:
        folder, names = Export.companions_in(exported.folder), [graph.name for graph in exported.graphs]
        vectors = [vector for name in names for vector in vectors_of(name, exported.cases(name))]
        return cls(
            vectors, labels_in(lambda it: (folder / it).read_bytes() if (folder / it).is_file() else None)
        )

    def are_those_of(self, other: Self) -> bool:
        close = [is_within(was, now, SAME_MODEL) for was, now in self.beside(other)]
        return self.labels == other.labels and bool(close) and all(close)

    def beside(self, other: Self) -> Iterator[tuple[Array, Array]]:
        """Both answers to each input that both have. By the text if there is one, so the tokenizer counts."""
        for was, now in product(self.vectors, other.vectors):
            if was.graph != now.graph or (was.raw or was.inputs) != (now.raw or now.inputs):
                continue
            for output in was.expected.keys() & now.expected.keys():
                first, second = was.expected[output], now.expected[output]
                if first.shape == second.shape:
                    both = np.array([first.values, second.values], float)
                    real = both[:, ~np.isnan(both).any(axis=0)]
                    yield real[0], real[1]


def is_within(was: Array, now: Array, share: float) -> bool:
    return bool(np.linalg.norm(now - was) <= share * np.linalg.norm(was))


def labels_in(read: Read) -> list[str]:
    try:
        names = json.loads(read("config.json") or "{}")["id2label"]
        return [str(names[key]) for key in sorted(names, key=int)]
    except (ValueError, KeyError, TypeError):
        return []
