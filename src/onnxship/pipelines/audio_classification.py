"""A class for a clip."""

from dataclasses import replace

from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.audio import AudioTask, Clip
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.hub_task import Sample


class AudioClassification(Classification[Clip], AudioTask):
    name = "audio-classification"
    architectures = ("ForSequenceClassification", "ForAudioClassification")
    auto_model = "AutoModelForAudioClassification"
    columns = Columns(inputs=("audio", "sampling_rate"), truths=("label", "score"))

    def read(self, row: Row) -> Sample[Clip]:
        return replace(super().read(row), label=self.truth(row))
