"""A class for a clip."""

from onnxship.data.rows import Row
from onnxship.task_types.audio import AudioTask, Clip
from onnxship.task_types.base import Sample
from onnxship.task_types.classification import Classification


class AudioClassification(Classification[Clip], AudioTask):
    name = "audio-classification"
    architectures = ("ForSequenceClassification", "ForAudioClassification")
    auto_model = "AutoModelForAudioClassification"

    def read(self, row: Row) -> Sample[Clip]:
        return Sample(row.path("audio"), row.where, self.truth(row))
