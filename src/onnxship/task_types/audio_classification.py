"""A class for a clip."""

from onnxship.data import media
from onnxship.data.columns import Columns
from onnxship.data.rows import Row
from onnxship.task_types.audio import AudioTask, Clip
from onnxship.task_types.base import Sample
from onnxship.task_types.classification import Classification


class AudioClassification(Classification[Clip], AudioTask):
    name = "audio-classification"
    architectures = ("ForSequenceClassification", "ForAudioClassification")
    auto_model = "AutoModelForAudioClassification"
    columns = Columns(inputs=("audio", "sampling_rate"), truths=("label", "score"))

    def read(self, row: Row) -> Sample[Clip]:
        return Sample(media.audio_in(row), row.where, self.truth(row))
