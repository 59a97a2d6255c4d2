"""How well each text fits each picture, as CLIP and SigLIP tell: the joint graph, and each tower alone."""

from collections.abc import Mapping
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.data.labels import LabelMatcher
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Caption, Embeddings, PairedEmbeddings
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.captions import CaptionedPictureReader, CaptionReader
from onnxship.pipelines.readers.picture import MAKE_IMAGE, PictureReader
from onnxship.pipelines.readers.text import Text

NAME = "zero-shot-image-classification"
MAKE_INPUTS = f"""{MAKE_IMAGE}\
texts = ["This is a photo of the sea.", "This is a photo of a cat."]
inputs = processor(text=texts, images=image, padding="max_length", truncation=True, return_tensors="np")"""


class TextTower(Head):
    name, reads, truths = NAME, CaptionReader, ("text",)
    method, outputs = "get_text_features", ("text_embeds",)
    measure = Embeddings(output="text_embeds")


class VisionTower(Head):
    name, reads, truths = NAME, PictureReader, ("text",)
    method, outputs = "get_image_features", ("image_embeds",)
    measure = Embeddings(output="image_embeds")


class ZeroShotImages(Head):
    name = NAME
    reads = CaptionedPictureReader
    reader: CaptionedPictureReader
    auto_model = "AutoModel"
    takes_fixed_shapes = takes_preprocess = False
    weight_names = ("logit_scale",)
    outputs = ("logits_per_image", "logits_per_text", "text_embeds", "image_embeds")
    truths = ("text",)
    measure = PairedEmbeddings()
    untested = ("the towers' vectors against each other: each is judged alone",)
    example = Example(
        processor="AutoProcessor",
        make_inputs=MAKE_INPUTS,
        show_answer='print(texts[outputs["logits_per_image"][0].argmax()])',
        js_arguments='"photo.jpg", ["a person", "a car"]',
    )

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        """A vision-language model has both configs too. It names the token that stands for a picture."""
        has_towers = architecture.endswith("Model") and config.keys() >= {"text_config", "vision_config"}
        return has_towers and not any("image_token" in key for key in config)

    @property
    def towers(self) -> dict[str, Head]:
        pictures = PictureReader(self.files, self.reader.settings)
        return {"text": TextTower(self.reader.captions), "vision": VisionTower(pictures)}

    def inspect(self, model: Any) -> None:
        if not (hasattr(model, TextTower.method) and hasattr(model, VisionTower.method)):
            raise BadInput(f"{type(model).__name__} has no text and vision towers. Pass the right --task.")

    def label_of(self, row: Row, given: Any, classes: LabelMatcher) -> str:
        return self.reader.captions.read(row).first

    def truth(self, sample: Sample[Any], batch: Encoded) -> Caption:
        tokens = self.reader.captions.tokenize(Text(sample.label)).input_ids
        return Caption(tokens=tokens, is_label=sample.label not in builtin.sentences())
