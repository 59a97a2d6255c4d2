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

    def __init__(self, reader: PictureReader) -> None:
        super().__init__(reader)
        if share := self.config.get("mask_ratio"):
            self.untested = [f"the {share:.0%} of the patches that it hides: set mask_ratio to 0 to keep all"]
