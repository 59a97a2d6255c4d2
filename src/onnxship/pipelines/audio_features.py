"""A vector for each frame of a clip, from an encoder without a head, such as HuBERT."""

from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Config, modality_of
from onnxship.pipelines.readers.sound import SoundReader


class AudioFeatures(Head):
    name = "feature-extraction"
    reads = SoundReader
    architectures = ("Model", "Encoder")
    auto_model = "AutoModel"
    weight_names = ()
    outputs, optional_outputs = ("last_hidden_state",), ("pooler_output",)
    measure = Embeddings(output="last_hidden_state", pooled=False)

    @classmethod
    def suits(cls, config: Config) -> bool:
        return modality_of(config) == "audio" and not config.get("is_encoder_decoder")

    @classmethod
    def claims(cls, architecture: str, config: Config) -> bool:
        """A head for pre-training serves only its loss, so such a checkpoint offers just its encoder."""
        return architecture.endswith("ForPreTraining") and cls.suits(config)
