"""Whether the new checkpoint answers as a live file does, in ways that a metric on labels cannot tell."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from onnxship.core.tensors import Array, Tensors
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.embeddings import COSINE_LIMITS, cosine, cosine_figures
from onnxship.publish.answers import Answers, is_within
from onnxship.publish.comparison import Change
from onnxship.publish.live_model import LiveFile
from onnxship.publish.live_rows import Answer

EMBEDDERS = ("feature-extraction", "sentence-similarity", "audio-xvector", "zero-shot-image-classification")
# Where both sides are PyTorch's answers, only rounding parts them when the model is the same.
ROUNDING = 1e-3
# The gate held the live file to its tolerance on other rows, and perhaps on another CPU.
FLOAT_NOISE = 3 * RMS_TOLERANCE
EMBED_AGAIN = "Embed stored items again before comparing them with new ones."
# A pattern among the classes counts from so many rows on, and if it holds for this share of them.
FEWEST_ROWS, MOST = 3, 0.8


@dataclass(frozen=True)
class Sides:
    """A live file's answer to each row, beside the new checkpoint's in PyTorch. `rows` can be read once."""

    file: LiveFile
    rows: Iterable[tuple[Answer, Answer]]
    measure: Measure
    budget: Mapping[str, float]


Likeness = Callable[[Sides], Change | None]


def space_of_test_vectors(live: Answers, new: Answers) -> Change | None:
    """From the test vectors that the two releases share, which takes no run."""
    pairs = list(live.beside(new))
    if all(is_within(was, now, ROUNDING) for was, now in pairs):
        return None
    return _moved(min(float(cosine(was, now)) for was, now in pairs))


def embedding_space(sides: Sides) -> Change | None:
    """Whether stored vectors still fit new ones. A lossy file may differ as its budget allows."""
    cosines, is_close = [], True
    for live, new in sides.rows:
        for name in _embeddings(new.outputs, sides.measure.output):
            was, now = live.outputs[name], new.outputs[name]
            if was.shape != now.shape:
                return _other_space("vectors have another shape")
            cosines.append(cosine(was, now).ravel())
            is_close = is_close and is_within(was, now, FLOAT_NOISE)
    every = np.concatenate(cosines)
    if VARIANTS[sides.file.variant].lossy:
        usual, _ = cosine_figures(sides.measure.output, every)
        is_close = Budget(COSINE_LIMITS, sides.budget, sides.file.variant).bind(usual).passed
    return None if is_close else _moved(float(every.min()))


def same_answers(sides: Sides) -> Change | None:
    """Without labels, only a model that answers as the live one does is known to be no worse."""
    file, measure = sides.file, sides.measure
    main = measure.figures(
        [measure.observe(new.outputs, live.outputs, new.truth) for live, new in sides.rows]
    )[0]
    variant = file.variant if VARIANTS[file.variant].lossy else "int8"
    if (main := Budget(measure.limits, sides.budget, variant).bind(main)).passed:
        return None
    return Change(
        "metric",
        f"The checkpoint answers otherwise than the live {file.path}: {main.name} is "
        f"{wording.number(main, main.value)} on {main.count} {main.unit}. "
        "Only labels in --data could show that it is no worse.",
    )


def order_of_classes(sides: Sides) -> Change | None:
    """Against swapped classes, the new file only seems better. So look for one class in another's place."""
    was, now = _classes(sides)
    if was.shape != now.shape:
        return None
    pairs, counts = np.unique(np.stack([was, now], axis=1)[was != now], axis=0, return_counts=True)
    for (old, new), count in zip(pairs, counts, strict=True):
        if count >= max(FEWEST_ROWS, MOST * (was == old).sum(), MOST * (now == new).sum()):
            text = f"The classes seem to be in another order than in the live {sides.file.path}"
            return Change("labels", f"{text}: what was class {old} is now class {new}.")
    return None


def variety_of_classes(sides: Sides) -> Change | None:
    """Whether the new model gives one class throughout, where the live one often gives others."""
    was, now = _classes(sides)
    others = len(was) - np.bincount(was).max()
    if len(np.unique(now)) > 1 or others < max(FEWEST_ROWS, (1 - MOST) * len(was)):
        return None
    return Change(
        "metric", f"The checkpoint gives all rows one class, and the live {sides.file.path} does not."
    )


def _classes(sides: Sides) -> list[Array]:
    rows = ([it.outputs[sides.measure.output].argmax(axis=-1).ravel() for it in pair] for pair in sides.rows)
    return [np.concatenate(side) for side in zip(*rows, strict=True)]


def _embeddings(outputs: Tensors, main: str) -> list[str]:
    return [main] if main in outputs else [name for name in outputs if outputs[name].dtype.kind == "f"]


def _moved(worst_cosine: float) -> Change:
    if worst_cosine > 1 - ROUNDING**2:
        return _other_space("vector has another length")
    return _other_space(f"cosine is as low as {worst_cosine:.4f}")


def _other_space(how: str) -> Change:
    return Change("embeddings", f"The embedding space changed: the same input's {how}. {EMBED_AGAIN}")
