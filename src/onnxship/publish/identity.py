"""What tells two releases apart: the ingredients that each is made from, and the answers that it gives."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np

from onnxship.core.hashing import hash_value
from onnxship.core.manifest import VECTORS, Manifest, Source
from onnxship.core.tensors import Array
from onnxship.export.record import Export
from onnxship.settings import Settings
from onnxship.verify.vectors import Vector, read_vectors, vectors_of

Ingredients = dict[str, str]
"""Equal ones give the same release, on any worker."""
CHECKPOINT = ("weights", "tokenizer", "code")
"""The ingredients that make up the model itself."""
RELEASE_TITLE = "Release"
"""The first word in the title of a release's commit."""
Read = Callable[[str], bytes | None]
"""Gives a file of a release by its name, or None if there is none."""
# Other CPUs and thread counts move PyTorch's answers by about 1e-6.
SAME_MODEL = 1e-4


def ingredients(source: Source, fingerprints: dict[str, str], libraries: dict[str, str]) -> Ingredients:
    return {**fingerprints, "license": source.license or "", "libraries": hash_value(libraries)}


def ingredients_of(manifest: Manifest) -> Ingredients:
    return ingredients(manifest.source, manifest.fingerprints, manifest.libraries)


def differing(one: Ingredients, other: Ingredients) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]


def made_of(source: Source) -> str:
    return f"{source.name} at {(source.revision or source.fingerprint)[:12]}"


def commit_title(source: Source, ingredients: Ingredients, settings: Settings) -> str:
    """A pull request is found again by its title, which therefore holds a hash of the ingredients."""
    if not settings.pull_request:
        return f"{RELEASE_TITLE} {made_of(source)}"
    counted = ingredients if settings.publish_upgrades else ingredients | {"libraries": ""}
    return f"{RELEASE_TITLE} {source.name} ({hash_value(counted)[:12]})"


@dataclass(frozen=True)
class Answers:
    """PyTorch's answers to the test vectors: what a model computes, however its files are written."""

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
        names = [graph.name for graph in exported.graphs]
        vectors = [vector for name in names for vector in vectors_of(name, exported.cases(name))]
        return cls(vectors, labels_in(files_in(Export.companions_in(exported.folder))))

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


def files_in(folder: Path) -> Read:
    return lambda name: (folder / name).read_bytes() if (folder / name).is_file() else None


def is_within(was: Array, now: Array, share: float) -> bool:
    return bool(np.linalg.norm(now - was) <= share * np.linalg.norm(was))


def labels_in(read: Read) -> list[str]:
    try:
        config = json.loads(read("config.json") or "{}")
        names = (
            config["id2label"] if "id2label" in config else dict(enumerate(config["label_names"]))
        )  # timm's
        return [str(names[key]) for key in sorted(names, key=int)]
    except (ValueError, KeyError, TypeError):
        return []
