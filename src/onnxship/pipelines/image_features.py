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

    @property
    def untested(self) -> list[str]:
        hidden = self.config.get("mask_ratio")
        return (
            [f"the {hidden:.0%} of the patches that it hides: set mask_ratio to 0 to keep all"]
            if hidden
            else []
        )

    @classmethod
    def fits(cls, architecture: str) -> bool:
        return super().fits(architecture) and not architecture.endswith("EncoderDecoderModel")
