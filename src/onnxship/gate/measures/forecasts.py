"""The next values of a time series, as [series, step, channel]."""

from typing import Any, ClassVar

import numpy as np

from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Measure
from onnxship.gate.statistics import mean


class Forecasts(Measure):
    """The truth is each channel's mean step in the past. As in MASE, an error is counted in such steps."""

    output: str = "prediction_outputs"
    unit: str = "series"
    limits: ClassVar[Limits] = {"scaled_error": Limit(0.02, 0.05, floor=False)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> float:
        return mean(np.abs(actual[self.output] - expected[self.output]) / np.array(truth))
