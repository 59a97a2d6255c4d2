"""Vectors for a picture, from a backbone without a head."""

from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.picture import PictureReader


class ImageFeatures(Head):
    name = "image-feature-extraction"
    reads = PictureReader
    architectures, other_architectures = ("Model",), ("EncoderDecoderModel",)
    auto_model = "AutoModel"
    weight_names = ()
    outputs, optional_outputs = ("last_hidden_state",), ("pooler_output",)
    measure = Embeddings(output="last_hidden_state", pooled=False)

    @property
    def untested(self) -> list[str]:
        if hidden := self.config.get("mask_ratio"):
            return [f"the {hidden:.0%} of the patches that it hides: set mask_ratio to 0 to keep all"]
        return []
