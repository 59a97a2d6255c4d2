"""A vector for the voice in a clip: an x-vector."""

from collections.abc import Sequence
from dataclasses import replace

from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.sound import Clip, SoundReader


class VoiceReader(SoundReader):
    shortest_seconds = 0.5  # The convolutions over the frames see 0.3 s at a time.

    def encode(self, samples: Sequence[Sample[Clip]]) -> Encoded:
        """Under a mask, transformers pools in a Python loop over the batch, which no graph can hold."""
        batch = super().encode(samples)
        return replace(batch, tensors={name: a for name, a in batch.tensors.items() if "mask" not in name})


class SpeakerVectors(Head):
    name = "audio-xvector"
    reads = VoiceReader
    architectures = ("ForXVector",)
    auto_model = "AutoModelForAudioXVector"
    has_pipeline = False
    weight_names = ("tdnn",)
    outputs, optional_outputs = ("embeddings",), ("logits",)
    measure = Embeddings(output="embeddings")
    untested = ("padding under a mask: the file takes none, so batch clips of one length",)
