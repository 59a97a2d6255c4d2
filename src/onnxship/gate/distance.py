"""How far every output is from PyTorch's, whatever it means."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.cases import Case, Group

# Deep networks amplify rounding in single values: on padded audio, wav2vec2 differs from PyTorch by
# 1.4e-3 at one frame, which comes from the order of the sums in its first norm.
RMS_TOLERANCE, MAX_TOLERANCE = 1e-3, 1e-2
# Models write such values to rule a position out. They must not set the scale for the others.
MASKED = 1e8
SMALLEST_MASK, FAR = 9e3, 50
REAL_ROWS: tuple[Group, ...] = ("held-out", "tuning")
# An output that hardly varies is held to this share of its size.
LEAST_SPREAD = 0.1


class WrongAnswer(Exception):
    """An answer that cannot even be measured."""


class _Gap:
    """How far one output of one case is from PyTorch's, at the positions that are not masked."""

    def __init__(self, case: Case, name: str, expected: Array, actual: Array) -> None:
        expected, actual = expected.astype(float).ravel(), actual.astype(float).ravel()
        masked = masked_positions(expected)
        as_far = actual[masked] * np.sign(expected[masked]) >= np.abs(expected[masked]).clip(max=MASKED) / 2
        expected, actual = expected[~masked], actual[~masked]
        if not as_far.all() or np.isinf(actual).any():
            raise WrongAnswer(f"on {case.shape}, {name} is infinite or masked in other places than PyTorch's")
        error = np.abs(actual - expected)
        self.group, self.shape, self.elements = case.header.group, case.shape, expected.size
        self.largest_error = float(error.max(initial=0))
        self.largest_value = float(np.abs(expected).max(initial=0))
        self.rms_error, self.rms_value = _rms(error), _rms(expected)
        self.mean_value = float(expected.sum() / max(expected.size, 1))


class Distance:
    """Collects the differences case by case, and turns them into figures."""

    def __init__(self) -> None:
        self._gaps: dict[str, list[_Gap]] = defaultdict(list)
        self._discrete: dict[str, list[tuple[int, int, str]]] = defaultdict(list)

    def add(self, case: Case, outputs: Tensors) -> Tensors:
        """Take one answer, and give it back without padding."""
        for name, shape in case.header.shapes.items():
            if name not in outputs:
                raise WrongAnswer(f"it has no output '{name}'")
            if outputs[name].shape != shape:
                raise WrongAnswer(
                    f"on {case.shape}, {name} has shape {list(outputs[name].shape)} "
                    f"where PyTorch's has {list(shape)}"
                )
            if np.isnan(outputs[name]).any():
                raise WrongAnswer(f"on {case.shape}, {name} holds NaN")
        actual = case.without_padding(outputs)
        for name, expected in case.expected.items():
            if expected.dtype.kind == "f":
                self._gaps[name].append(_Gap(case, name, expected, actual[name]))
            else:
                wrong = int((expected != actual[name]).sum())
                self._discrete[name].append((wrong, expected.size, case.shape))
        return actual

    def float_errors(self) -> list[Figure]:
        """For each output, the worst answer's RMS and largest difference, each relative to that answer.

        An output of whole numbers must be the same.
        """
        figures = []
        for name, gaps in self._gaps.items():
            for figure, tolerance, pairs in (
                ("rms_error", RMS_TOLERANCE, [(gap.rms_error, gap.rms_value) for gap in gaps]),
                ("max_error", MAX_TOLERANCE, [(gap.largest_error, gap.largest_value) for gap in gaps]),
            ):
                # An answer that happens to be near zero is held to the usual answer's scale.
                usual = float(np.median([scale for _, scale in pairs]))
                errors = [_share(error, max(scale, usual)) for error, scale in pairs]
                where = f"worst on {gaps[int(np.argmax(errors))].shape}"
                figures.append(_figure(figure, name, max(errors), gaps, note=where, at_most=tolerance))
        return figures + [_agreement(name, rows) for name, rows in self._discrete.items()]

    def relative_errors(self) -> list[Figure]:
        """For each output and group of cases, the RMS difference as a share of the output's spread.

        That is its spread over the real rows, or within the answer itself if that is wider. So neither an
        answer that happens to be near zero sets the scale, nor an offset that all values share.
        """
        figures = []
        for name, gaps in self._gaps.items():
            usual = _spread([gap for gap in gaps if gap.group in REAL_ROWS] or gaps)
            for group in dict.fromkeys(gap.group for gap in gaps):
                members = [gap for gap in gaps if gap.group == group]
                error = sum(gap.rms_error**2 * gap.elements for gap in members)
                scale = sum(max(_spread([gap]), usual) ** 2 * gap.elements for gap in members)
                value = _share(error, scale) ** 0.5
                figures.append(_figure("relative_error", name, value, members, group=group))
        return figures


def masked_positions(expected: Array) -> Array:
    """Where a model has ruled a position out: by infinity, a huge value, or one far below all the others."""
    masked = (expected <= -MASKED) | np.isinf(expected)
    if masked.all():
        return masked & ~np.isfinite(expected).all()
    rest = np.where(masked, 0, expected)
    far = rest <= min(rest.min(initial=0) / 2, -SMALLEST_MASK)
    if far.any() and not (far | masked).all() and np.abs(rest[~far]).max() * FAR < -rest.min():
        masked |= far
    return masked


def _agreement(output: str, rows: list[tuple[int, int, str]]) -> Figure:
    """Each case gives its wrong values, all its values, and its shape."""
    wrong, total = sum(row[0] for row in rows), sum(row[1] for row in rows)
    value, note = 1 - wrong / max(total, 1), f"worst on {max(rows)[2]}" if wrong else None
    return Figure(
        name="agreement", output=output, value=value, count=total, unit="values", at_least=1, note=note
    )


def _spread(gaps: list[_Gap]) -> float:
    """The standard deviation of PyTorch's values."""
    elements = sum(gap.elements for gap in gaps) or 1
    mean = sum(gap.mean_value * gap.elements for gap in gaps) / elements
    square = sum(gap.rms_value**2 * gap.elements for gap in gaps) / elements
    return math.sqrt(max(square - mean**2, LEAST_SPREAD**2 * square))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).sum() / max(values.size, 1)))


def _share(error: float, scale: float) -> float:
    return error / scale if scale else float(error > 0)


def _figure(name: str, output: str, value: float, gaps: list[_Gap], **more: Any) -> Figure:
    compared = sum(gap.elements > 0 for gap in gaps)
    return Figure(name=name, output=output, value=value, count=compared, unit="batches", **more)
