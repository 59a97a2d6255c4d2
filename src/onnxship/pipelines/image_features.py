"""Vectors for a picture, from a backbone without a head."""

from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.image import ImageTask


class ImageFeatures(ImageTask):
    name = "image-feature-extraction"
    architectures = ("Model",)
    auto_model = "AutoModel"
    head = ()
    outputs = ("last_hidden_state",)
    optional_outputs = ("pooler_output",)
    measure = Embeddings(output="last_hidden_state", pooled=False)
    usage_output = 'print(outputs["last_hidden_state"].shape)'

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return super().fits(architecture) and not architecture.endswith("EncoderDecoderModel")
