"""Whether vectors that were stored from the live release can still be compared with new ones."""

from collections.abc import Iterable, Mapping

import numpy as np

from onnxship.core.manifest import Figure, Manifest
from onnxship.core.tensors import Array
from onnxship.core.variants import VARIANTS
from onnxship.gate.budget import Budget
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.gate.measures.embeddings import COSINE_LIMITS, cosine
from onnxship.publish.answers import Answers, answer_pairs

# Where both sides are PyTorch's answers, only rounding parts them when the model is the same.
ROUNDING = 1e-3
# The gate held the live file to its tolerance on other rows, and perhaps on another CPU.
FLOAT_NOISE = 3 * RMS_TOLERANCE
ADVICE = "Embed stored items again before comparing them with new ones."


def gives_embeddings(manifest: Manifest) -> bool:
    return manifest.task.endswith(
        ("feature-extraction", "sentence-similarity", "audio-xvector", "zero-shot-image-classification")
    )


def shift_in_vectors(live: Answers, new: Answers) -> str | None:
    """From the test vectors that the two releases share. None if those show no change."""
    pairs = list(answer_pairs(live.vectors, new.vectors))
    if all(_is_within(was, now, ROUNDING) for was, now in pairs):
        return None
    return _describe(min(float(cosine(was, now)) for was, now in pairs))


def shift_in_rows(
    pairs: Iterable[tuple[Array, Array]], variant: str, budget: Mapping[str, float]
) -> str | None:
    """From a live file's vectors and the new checkpoint's. A lossy file may differ as its budget allows."""
    cosines, is_close = [], True
    for was, now in pairs:
        if was.shape != now.shape:
            return f"The embedding space changed: the same input's vectors have another shape. {ADVICE}"
        cosines.append(cosine(was, now).ravel())
        is_close = is_close and _is_within(was, now, FLOAT_NOISE)
    every = np.concatenate(cosines)
    if VARIANTS[variant].lossy:
        usual = Figure(name="cosine", output="", value=float(every.mean()), count=len(every), unit="samples")
        is_close = Budget(COSINE_LIMITS, budget, variant).bind(usual).passed
    return None if is_close else _describe(float(every.min()))


def _is_within(was: Array, now: Array, share: float) -> bool:
    return bool(np.linalg.norm(now - was) <= share * np.linalg.norm(was))


def _describe(worst: float) -> str:
    if worst > 1 - ROUNDING**2:
        return f"The embedding space changed: the same input's vector has another length. {ADVICE}"
    return f"The embedding space changed: the same input's cosine is as low as {worst:.4f}. {ADVICE}"
