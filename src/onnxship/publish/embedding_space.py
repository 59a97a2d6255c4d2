"""Whether vectors that were stored from the live release can still be compared with new ones."""

import numpy as np

from onnxship.core.manifest import Manifest
from onnxship.gate.measures.embeddings import cosine
from onnxship.publish.answers import answer_pairs
from onnxship.verify.vectors import read_vectors

# Both sides are PyTorch's answers, so only rounding parts them when the model is the same.
ROUNDING = 1e-3
ADVICE = "Embed stored items again before comparing them with new ones."


def gives_embeddings(manifest: Manifest) -> bool:
    return manifest.task.endswith(("feature-extraction", "audio-xvector", "zero-shot-image-classification"))


def describe_shift(live: bytes | None, new: bytes | None) -> str | None:
    """From the two releases' test vectors. None if the space is the same."""
    try:
        pairs = list(answer_pairs(read_vectors(live or b"").vectors, read_vectors(new or b"").vectors))
    except ValueError:
        pairs = []
    if not pairs:
        return f"The embedding space may have changed: the releases share no test vector. {ADVICE}"
    if all(np.linalg.norm(now - was) <= ROUNDING * np.linalg.norm(was) for was, now in pairs):
        return None
    worst = min(float(cosine(was, now)) for was, now in pairs)
    return f"The embedding space changed: the same input's cosine is as low as {worst:.4f}. {ADVICE}"
