"""Final answers to raw inputs: how they are stored, and how far two of them are apart, whatever the task.

An answer is words, labels, boxes and numbers in lists and dicts. All but the numbers must be the same.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter

from onnxship.gate.distance import WrongAnswer, masked_positions

MOST_VALUES = 1024
FEW_VALUES, LEAST_SCALE = 8, 0.1
"""A few values may all be near zero by chance, and so are held to at least this scale."""
TIED_SCORES = 1e-4
SAME_PIXELS = 0.99


class RawVector(BaseModel):
    """One raw input, with what the model's own library makes of it."""

    what: str
    """Names the input, and quotes none of the user's."""
    input: Any
    """As predict.py takes it, but that a file is {"base64": its bytes}."""
    options: dict[str, Any] = {}
    call: Literal["answer", "outputs"] = "answer"
    """Where the library gives no final answer, `expected` holds the model's outputs by name."""
    library: str
    expected: Any
    """An array is {"shape": ..., "every": n, "values": every nth of its values}."""
    labels: list[str] = []
    """Beside outputs, what each of their classes stands for."""
    public: bool = True
    awkward: bool = False

    @property
    def given(self) -> Any:
        return _with_files(self.input)


RAW_VECTORS = TypeAdapter(list[RawVector])


class Difference(NamedTuple):
    same: bool
    """Whether the words, the labels, the best label, the boxes and the shapes are the same."""
    error: float | None
    """The RMS difference of the numbers, as a share of their size. None if none could be compared."""


def as_json(value: Any) -> Any:
    """An input or an answer in plain values. Raises `WrongAnswer` for NaN."""
    if isinstance(value, bytes):
        return {"base64": b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, np.ndarray | np.floating | float) and np.isnan(value).any():
        raise WrongAnswer("its answer holds NaN")
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    every = (value.size // MOST_VALUES) | 1  # Odd, so that it does not keep hitting the same columns.
    kept = value.ravel()[::every]
    values = kept.tolist()
    if value.dtype.kind == "f" and value.size:
        values = [
            None if out else float(f"{it:.7g}") for it, out in zip(kept, masked_positions(kept), strict=True)
        ]
    return {"shape": list(value.shape), "every": every, "values": values}


def difference(expected: Any, actual: Any) -> Difference:
    """Of two answers as `as_json` gives them. `actual` may say more than the library does."""
    numbers: dict[str, list[tuple[float, float]]] = defaultdict(list)
    same = _compare(expected, actual, "", numbers)
    return Difference(same, max((_error(name, pairs) for name, pairs in numbers.items()), default=None))


def _compare(expected: Any, actual: Any, name: str, numbers: dict[str, list[tuple[float, float]]]) -> bool:
    """Whether all but the numbers are the same. Those are collected under the key that they stand below."""
    if isinstance(expected, float) and isinstance(actual, float):
        numbers[name].append((expected, actual))
        return True
    if type(expected) is not type(actual):
        return False
    if isinstance(expected, dict):
        if "every" not in expected:
            found = [_compare(item, actual.get(key), key, numbers) for key, item in expected.items()]
            return all(found)
        if expected["shape"] != actual.get("shape"):
            return False
        expected, actual = expected["values"], actual["values"]
        if expected and isinstance(expected[0], bool):  # Along a mask's edge, some pixel is always a tie.
            return bool(np.equal(expected, actual).mean() >= SAME_PIXELS)
    if not isinstance(expected, list):
        # Pixels are rounded down, so the least noise can move an edge by one.
        return abs(expected - actual) <= 1 if name in ("xmin", "ymin", "xmax", "ymax") else expected == actual
    if len(expected) != len(actual):
        return False
    same_best = True
    if expected and all(
        isinstance(it, dict) and it.keys() >= {"label", "score"} for it in (*expected, *actual)
    ):
        best = max(it["score"] for it in expected) - TIED_SCORES
        same_best = any(it["label"] == actual[0]["label"] and it["score"] >= best for it in expected)
        actual = _in_order_of(expected, actual)
    found = [_compare(one, other, name, numbers) for one, other in zip(expected, actual, strict=True)]
    return same_best and all(found)


def _in_order_of(expected: list[Any], actual: list[Any]) -> list[Any]:
    """For each expected item the nearest one with its label, since close scores may come in any order."""

    def place(item: dict[str, Any]) -> list[float]:
        return [item["score"], *item.get("box", {}).values()]

    by_label, ordered = defaultdict(list), []
    for item in actual:
        by_label[item["label"]].append(item)
    for item in expected:
        left = by_label[item["label"]]
        gaps = [sum(abs(a - b) for a, b in zip(place(item), place(it), strict=False)) for it in left]
        ordered.append(left.pop(gaps.index(min(gaps))) if left else None)
    return ordered


def _error(name: str, pairs: list[tuple[float, float]]) -> float:
    """Chances are compared by their logarithms: those of a confident model hardly move otherwise."""
    values, least = np.array(pairs), LEAST_SCALE if len(pairs) < FEW_VALUES else 1e-30
    if name == "score" and len(pairs) > 1 and ((values >= 0) & (values <= 1)).all():
        values, least = np.log(values.clip(min=1e-30)), 1
    gap, size = (float(np.sqrt(np.square(it).mean())) for it in (values[:, 1] - values[:, 0], values[:, 0]))
    return gap / max(size, least)


def _with_files(value: Any) -> Any:
    if isinstance(value, dict):
        return (
            b64decode(value["base64"]) if "base64" in value else {k: _with_files(v) for k, v in value.items()}
        )
    return list(map(_with_files, value)) if isinstance(value, list) else value
