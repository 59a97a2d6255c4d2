"""Whether vectors that were stored from the live release can still be compared with new ones."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from onnxship.core.manifest import Manifest
from onnxship.core.tensors import Array
from onnxship.gate.measures.embeddings import cosine
from onnxship.verify.vectors import Vector, read_vectors

# Both sides are PyTorch's answers, so only rounding parts them when the model is the same.
ROUNDING = 1e-3
ADVICE = "Embed stored items again before comparing them with new ones."


def gives_embeddings(manifest: Manifest) -> bool:
    return manifest.task.endswith("feature-extraction")


def describe_shift(live: bytes | None, new: bytes | None) -> str | None:
    """From the two releases' test vectors. None if the space is the same."""
    try:
        pairs = list(_answers(read_vectors(live or b"").vectors, read_vectors(new or b"").vectors))
    except ValueError:
        pairs = []
    if not pairs:
        return f"The embedding space may have changed: the releases share no test vector. {ADVICE}"
    if all(np.linalg.norm(now - was) <= ROUNDING * np.linalg.norm(was) for was, now in pairs):
        return None
    worst = min(float(cosine(was, now)) for was, now in pairs)
    return f"The embedding space changed: the same input's cosine is as low as {worst:.4f}. {ADVICE}"


def _answers(live: list[Vector], new: list[Vector]) -> Iterator[tuple[Array, Array]]:
    """By the text where there is one, since a new tokenizer moves the space too."""
    for was, now in product(live, new):
        if was.graph != now.graph or (was.raw or was.inputs) != (now.raw or now.inputs):
            continue
        for output in was.expected.keys() & now.expected.keys():
            first, second = was.expected[output], now.expected[output]
            if first.shape == second.shape:
                both = np.array([first.values, second.values], float)
                real = both[:, ~np.isnan(both).any(axis=0)]
                yield real[0], real[1]
