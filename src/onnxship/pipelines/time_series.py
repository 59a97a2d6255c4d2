"""The next values of a time series from a window of its past, as PatchTST forecasts them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import saved_class
from onnxship.core.tensors import Array
from onnxship.data import builtin
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.forecasts import Forecasts
from onnxship.pipelines.base.hub_task import Encoded, HubTask, Lengths, Sample

BUILTIN_SERIES = 48


class TimeSeries(HubTask[Array]):
    name = "time-series-forecasting"
    modality = "series"
    architectures = ("ForPrediction",)
    auto_model, auto_processor = "AutoModelForTimeSeriesPrediction", "AutoConfig"
    has_pipeline = takes_preprocess = False
    columns = Columns(inputs=("past_values",))
    input_axes = ()
    outputs = ("prediction_outputs",)
    lengths = Lengths(0, (1, 2), 3, 4)  # The window has one size, so these only pick rows.
    measure = Forecasts()
    usage_input = """\
shape = (1, config.context_length, config.num_input_channels)
inputs = {"past_values": np.sin(np.arange(np.prod(shape))).reshape(shape)}  # Put your own series here."""
    usage_output = 'print(outputs["prediction_outputs"][0])'

    @property
    def untested(self) -> list[str]:
        return ["gaps in a series: the file takes no mask"]

    def check_files(self, names: Collection[str]) -> None:
        """It needs no processor, since the model scales its input itself."""
        if not self.fits(saved_class(self.config)) or "num_input_channels" not in self.config:
            raise BadInput(
                f"{self.name} takes a model that reads a fixed window of channels, as PatchTST does, and "
                f"{self.files.source} is none. Ship it as your own network, with --factory."
            )

    def builtin_rows(self) -> Iterator[Row]:
        """Each has a season, and a random walk."""
        steps, channels = self._shape
        for random in map(np.random.default_rng, range(BUILTIN_SERIES)):
            season = np.sin(np.arange(steps)[:, None] / random.uniform(1, 8, channels))
            walk = random.normal(0, 0.1, self._shape).cumsum(axis=0)
            yield Row({"past_values": (season + walk).round(3).tolist()}, builtin.WHERE)

    def read(self, row: Row) -> Sample[Array]:
        """Of a longer series, the end counts."""
        steps, channels = self._shape
        given = row.nested("past_values")
        try:
            values = np.array(
                row.items("past_values") if isinstance(given, str) else given, np.float32, ndmin=1
            )
        except (ValueError, TypeError):
            values = np.zeros(0, np.float32)
        window = (values[:, None] if values.ndim == 1 else values)[-steps:]
        if window.shape != self._shape or not np.isfinite(window).all():
            raise row.wrong(
                "past_values", f"a list of {steps} steps or more, with {channels} numbers in each"
            )
        return Sample(window, row.where)

    def content_hash(self, sample: Sample[Array]) -> str:
        return hash_value(sample.input.tolist())

    def of_length(self, samples: Sequence[Sample[Array]], length: int) -> Sample[Array]:
        return samples[length % len(samples)]

    def encode(self, samples: Sequence[Sample[Array]]) -> Encoded:
        return Encoded({"past_values": np.stack([sample.input for sample in samples])})

    def encode_row(self, sample: Sample[Array]) -> tuple[Encoded, Any]:
        steps = np.abs(np.diff(sample.input, axis=0)).mean(axis=0)
        return self.encode([sample]), np.where(steps > 0, steps, 1).tolist()

    @property
    def _shape(self) -> tuple[int, int]:
        return self.config["context_length"], self.config["num_input_channels"]
