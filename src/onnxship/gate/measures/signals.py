"""Outputs that run over time: waveforms, and the next values of a series."""

from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxship.core.tensors import Array, Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Measure
from onnxship.gate.statistics import mean

WINDOW, HOP = 1024, 256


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
