"""The speakers or sounds that are heard in each frame of a clip, as in diarization."""

from onnxship.gate.measures.classes import FrameLabels
from onnxship.pipelines.base.classification import WithClasses
from onnxship.pipelines.readers.sound import SoundReader


class AudioFrames(WithClasses):
    name = "audio-frame-classification"
    reads = SoundReader
    architectures = ("ForAudioFrameClassification",)
    auto_model = "AutoModelForAudioFrameClassification"
    has_pipeline = False
    measure = FrameLabels()
