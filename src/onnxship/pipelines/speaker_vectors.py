"""A vector for the voice in a clip: an x-vector."""

from collections.abc import Sequence
from dataclasses import replace

from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.audio import AudioTask, Clip
from onnxship.pipelines.base.hub_task import Encoded, Sample


class SpeakerVectors(AudioTask):
    name = "audio-xvector"
    architectures = ("ForXVector",)
    auto_model = "AutoModelForAudioXVector"
    has_pipeline = False
    head = ("tdnn",)
    outputs = ("embeddings",)
    optional_outputs = ("logits",)
    measure = Embeddings(output="embeddings")
    shortest_seconds = 0.5  # Its convolutions over the frames see 0.3 s at a time.
    usage_output = 'print(outputs["embeddings"].shape)  # Compare two voices by the cosine of their vectors.'

    @property
    def untested(self) -> list[str]:
        return [*super().untested, "padding under a mask: the file takes none, so batch clips of one length"]

    def encode(self, samples: Sequence[Sample[Clip]]) -> Encoded:
        """Under a mask, transformers pools in a Python loop over the batch, which no graph can hold."""
        batch = super().encode(samples)
        return replace(batch, tensors={name: a for name, a in batch.tensors.items() if "mask" not in name})
