"""Outputs that lie on a grid: an answer for each pixel, each sample of a sound or each step of a series."""

from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxship.core.manifest import Figure
from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Measure
from onnxship.gate.statistics import mean

WINDOW, HOP = 1024, 256


class PixelClasses(Measure):
    """Scores as [picture, class, height, width]. A single score tells an object from the background."""

    limits: ClassVar[Limits] = {
        "agreement": Limit(0.98, 0.95, counted=True),
        "minority_agreement": Limit(0.75, 0.6, counted=True),
        "mean_iou": Limit(None, None),
    }

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Array:
        """For each class, the pixels that both sides give it, that PyTorch does, and that the file does."""
        sides = self._scores(expected), self._scores(actual)
        classes = sides[0].shape[1]
        theirs, ours = ((side.argmax(axis=1) if classes > 1 else side > 0).ravel() for side in sides)
        both = ours[ours == theirs]
        return np.stack([np.bincount(it, minlength=max(classes, 2)) for it in (both, theirs, ours)])

    def figures(self, observations: list[Array]) -> list[Figure]:
        counts = np.stack(observations)
        both, theirs, ours = counts.sum(axis=0)
        either = theirs + ours - both
        ious = both[either > 0] / either[either > 0]
        rarer = np.delete(counts[:, :2], theirs.argmax(), axis=2)
        return [
            self.rate("agreement", counts[:, :2].sum(axis=2).tolist(), "pixels"),
            self.rate("minority_agreement", rarer.sum(axis=2).tolist(), "pixels of a second class"),
            self.figure("mean_iou", mean(ious), len(counts), "pictures"),
        ]

    def _scores(self, answer: Tensors) -> Array:
        return answer[self.output]


class Masks(PixelClasses):
    """Several masks for each picture, each of which tells an object from the background."""

    def _scores(self, answer: Tensors) -> Array:
        return answer[self.output].reshape(-1, 1)


class Segments(PixelClasses):
    """A mask and a class for each query. Queries may swap places, so the pixels' classes are compared."""

    classes: str
    """The output with each query's scores, the last of which is for "nothing"."""

    def _scores(self, answer: Tensors) -> Array:
        logits = answer[self.classes]
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))[..., :-1]
        masks = (1 + np.tanh(answer[self.output] / 2)) / 2  # The sigmoid, which cannot overflow.
        scores = np.einsum("bqc,bqhw->bchw", chances, masks, optimize=True)
        return np.pad(scores, ((0, 0), (0, 1), (0, 0), (0, 0)), constant_values=0.5)  # The background's.


class Keypoints(Measure):
    """A heat map for each joint. As in PCK, two peaks agree if they are within a twentieth of the map."""

    output: str = "heatmaps"
    unit: str = "keypoints"
    limits: ClassVar[Limits] = {"agreement": Limit(0.95, 0.9, counted=True)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> tuple[int, int]:
        size = expected[self.output].shape[2:]
        maps = (side[self.output].reshape(-1, np.prod(size)) for side in (expected, actual))
        theirs, ours = (np.unravel_index(side.argmax(axis=1), size) for side in maps)
        near = np.hypot(*np.subtract(theirs, ours)) <= max(size) / 20
        return int(near.sum()), len(near)


class Depths(Measure):
    """A picture's error is over its mean depth. Each pixel's own would not do: relative depths reach zero."""

    output: str = "predicted_depth"
    unit: str = "pictures"
    limits: ClassVar[Limits] = {"depth_error": Limit(0.02, 0.05, floor=False)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> float:
        theirs, ours = expected[self.output].astype(float), actual[self.output]
        return mean(np.abs(ours - theirs)) / (mean(np.abs(theirs)) or 1)


class Pictures(Measure):
    """Pixels from 0 to 1. An RMS error of 1% is a PSNR of 40 dB, and one of 3% is 30 dB."""

    output: str = "reconstruction"
    unit: str = "pictures"
    limits: ClassVar[Limits] = {"pixel_error": Limit(0.01, 0.03, floor=False)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> float:
        return mean(np.square(actual[self.output] - expected[self.output], dtype=float)) ** 0.5


class Sounds(Measure):
    """The relative error of the short-time magnitudes, since the ear does not hear a change of phase."""

    output: str = "waveform"
    unit: str = "clips"
    limits: ClassVar[Limits] = {"spectral_error": Limit(0.05, 0.15, floor=False)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> float:
        theirs, ours = (_magnitudes(side[self.output].ravel()) for side in (expected, actual))
        return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))


def _magnitudes(samples: Array) -> Array:
    frames = sliding_window_view(np.pad(samples, WINDOW // 2), WINDOW)[::HOP]
    return np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))


class Forecasts(Measure):
    """[series, step, channel]. As in MASE, errors count in the truth: each channel's mean past step."""

    output: str = "prediction_outputs"
    unit: str = "series"
    limits: ClassVar[Limits] = {"scaled_error": Limit(0.02, 0.05, floor=False)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> float:
        return mean(np.abs(actual[self.output] - expected[self.output]) / np.array(truth))
