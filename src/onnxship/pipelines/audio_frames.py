"""The speakers or sounds that are heard in each frame of a clip, as in diarization."""

from onnxship.gate.measures.classes import FrameLabels
from onnxship.pipelines.base.classification import WithClasses
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.readers.sound import SoundReader

SHOW_ANSWER = 'print(outputs["logits"][0] > 0)  # For each frame, which classes are heard.'


class AudioFrames(WithClasses):
    name = "audio-frame-classification"
    reads = SoundReader
    architectures = ("ForAudioFrameClassification",)
    auto_model = "AutoModelForAudioFrameClassification"
    has_pipeline = False
    measure = FrameLabels()
    example = Example(show_answer=SHOW_ANSWER)
