"""The speakers or sounds that are heard in each frame of a clip, as in diarization."""

from onnxship.gate.measures.label_sets import FrameLabels
from onnxship.pipelines.base.audio import AudioTask


class AudioFrames(AudioTask):
    name = "audio-frame-classification"
    architectures = ("ForAudioFrameClassification",)
    auto_model = "AutoModelForAudioFrameClassification"
    has_pipeline = False
    measure = FrameLabels()
    usage_output = 'print(outputs["logits"][0] > 0)  # For each frame, which classes are heard.'
