"""The next values of a time series."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError, Predictor
from onnxship.predict.tensors import Array, Tensors


class Forecaster(Predictor):
    """Takes a series as an array of steps and channels, or as a .npy file, and gives its next steps."""

    example: ClassVar[Any] = "series.npy"

    def is_one(self, inputs: Any) -> bool:
        """A list of numbers, or of lists of them, is one series."""
        if not isinstance(inputs, list):
            return True
        return not all(isinstance(it, np.ndarray | str | Path) or np.ndim(it) > 1 for it in inputs)

    def encode(self, given: Any) -> Tensors:
        steps, channels = self.config["context_length"], self.config["num_input_channels"]
        if isinstance(given, str | Path):
            try:
                given = np.load(given)
            except (OSError, ValueError, EOFError) as error:
                raise InputError(f"A series cannot be read ({error}). Save it with numpy.save().") from None
        if (window := last_window(given, steps, channels)) is None:
            raise InputError(f"Give a series of {steps} steps or more, with {channels} numbers in each.")
        return {"past_values": window[None]}

    def predict(self, inputs: list[Any]) -> list[Array]:
        return [self.outputs(given)["prediction_outputs"][0] for given in inputs]


def last_window(series: Any, steps: int, channels: int) -> Array | None:
    """None unless the series has so many steps of finite numbers."""
    try:
        values = np.array(series, np.float32, ndmin=1)
    except (ValueError, TypeError):
        return None
    window = (values[:, None] if values.ndim == 1 else values)[-steps:]
    return window if window.shape == (steps, channels) and np.isfinite(window).all() else None
