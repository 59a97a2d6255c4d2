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
from onnxship.pipelines.base.reader import Encoded, Reader, Sample
from onnxship.predict.series import Forecaster, last_window

BUILTIN_SERIES = 48


class SeriesReader(Reader[Array]):
    """It needs no processor, since the model scales its input itself."""

    modality = "series"
    auto_processor = "AutoConfig"
    columns = ("past_values",)
    untested = ("gaps in a series: the file takes no mask",)
    predictor = Forecaster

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
        listed = row.items("past_values") if isinstance(given, str) else given
        if (window := last_window(listed, steps, channels)) is None:
            wanted = f"a list of {steps} steps or more, with {channels} numbers in each"
            raise row.wrong("past_values", wanted)
        return window

    def content_hash(self, sample: Sample[Array]) -> str:
        return hash_value(sample.input.tolist())

    def as_given(self, sample: Sample[Array]) -> Any:
        return sample.input.tolist()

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
