"""The next values of a time series from a window of its past, as PatchTST forecasts them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import saved_class
from onnxship.core.tensors import Array
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.gate.measures.signals import Forecasts
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Example, Reader, Sample

BUILTIN_SERIES = 48
MAKE_INPUTS = """\
shape = (1, config.context_length, config.num_input_channels)
inputs = {"past_values": np.sin(np.arange(np.prod(shape))).reshape(shape)}  # Put your own series here."""


class SeriesReader(Reader[Array]):
    """It needs no processor, since the model scales its input itself."""

    modality = "series"
    auto_processor = "AutoConfig"
    columns = ("past_values",)
    untested = ("gaps in a series: the file takes no mask",)
    example = Example(make_inputs=MAKE_INPUTS)

    def builtin_rows(self) -> Iterator[Row]:
        """Each has a season, and a random walk."""
        steps, channels = self._shape
        for random in map(np.random.default_rng, range(BUILTIN_SERIES)):
            season = np.sin(np.arange(steps)[:, None] / random.uniform(1, 8, channels))
            walk = random.normal(0, 0.1, self._shape).cumsum(axis=0)
            yield Row({"past_values": (season + walk).round(3).tolist()}, builtin.WHERE)

    def read(self, row: Row) -> Array:
        """Of a longer series, the end counts."""
        steps, channels = self._shape
        given = row.nested("past_values")
        try:
            listed = row.items("past_values") if isinstance(given, str) else given
            values = np.array(listed, np.float32, ndmin=1)
        except (ValueError, TypeError):
            values = np.zeros(0, np.float32)
        window = (values[:, None] if values.ndim == 1 else values)[-steps:]
        if window.shape != self._shape or not np.isfinite(window).all():
            wanted = f"a list of {steps} steps or more, with {channels} numbers in each"
            raise row.wrong("past_values", wanted)
        return window

    def content_hash(self, sample: Sample[Array]) -> str:
        return hash_value(sample.input.tolist())

    def encode(self, samples: Sequence[Sample[Array]]) -> Encoded:
        return Encoded({"past_values": np.stack([sample.input for sample in samples])})

    @property
    def _shape(self) -> tuple[int, int]:
        return self.config["context_length"], self.config["num_input_channels"]


class TimeSeries(Head):
    name = "time-series-forecasting"
    reads = SeriesReader
    architectures = ("ForPrediction",)
    auto_model = "AutoModelForTimeSeriesPrediction"
    has_pipeline = takes_preprocess = False
    outputs = ("prediction_outputs",)
    measure = Forecasts()
    show_answer = 'print(outputs["prediction_outputs"][0])'

    def check_files(self, names: Collection[str]) -> None:
        if not self.fits(saved_class(self.config)) or "num_input_channels" not in self.config:
            raise BadInput(
                f"{self.name} takes a model that reads a fixed window of channels, as PatchTST does, and "
                f"{self.files.source} is none. Ship it as your own network, with --factory."
            )

    def truth(self, sample: Sample[Array], batch: Encoded) -> Any:
        """Each channel's mean step, which its errors are measured in."""
        steps = np.abs(np.diff(sample.input, axis=0)).mean(axis=0)
        return np.where(steps > 0, steps, 1).tolist()
