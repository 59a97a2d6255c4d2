"""A class for a clip."""

from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.readers.sound import SoundReader
from onnxship.predict.audio_classification import AudioClassifier


class AudioClassification(Classification):
    name = "audio-classification"
    reads = SoundReader
    architectures = ("ForSequenceClassification", "ForAudioClassification")
    auto_model = "AutoModelForAudioClassification"
    predictor = AudioClassifier
