"""What the classes that the live and the new model give to the same rows say without any label."""

import numpy as np

from onnxship.core.tensors import Array

FEWEST_ROWS, MOST = 3, 0.8


def swapped_classes(was: Array, now: Array) -> str | None:
    """A class that the live model gives, nearly always and nearly only, where the new one gives another."""
    if was.shape != now.shape:
        return None
    pairs, counts = np.unique(np.stack([was, now], axis=1)[was != now], axis=0, return_counts=True)
    for (old, new), count in zip(pairs, counts, strict=True):
        if count >= max(FEWEST_ROWS, MOST * (was == old).sum(), MOST * (now == new).sum()):
            return f"what was class {old} is now class {new}"
    return None


def has_collapsed(was: Array, now: Array) -> bool:
    """Whether the new model gives one class throughout, where the live one often gives others."""
    others = len(was) - np.bincount(was).max()
    return len(np.unique(now)) == 1 and bool(others >= max(FEWEST_ROWS, (1 - MOST) * len(was)))
