"""How well each text fits each picture, as CLIP and SigLIP tell: the joint graph, and each tower alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Caption, PairedEmbeddings
from onnxship.pipelines.base import towers
from onnxship.pipelines.base.hub_task import Encoded, HubTask, Sample, TaskSettings
from onnxship.pipelines.base.image import USAGE, ImageTask, Picture
from onnxship.pipelines.base.text import Text
from onnxship.settings.records import UserFiles

OTHER_TEXT = "This is a photo of a dog."
"""It follows the pictures' own texts in each batch, so that the export sees the two counts differ."""


class ZeroShotImages(ImageTask):
    """A sample's label is the text that goes with its picture."""

    name, columns = towers.NAME, towers.COLUMNS
    architectures = ()
    auto_model = "AutoModel"
    auto_processor = "AutoProcessor"
    js_arguments = '"photo.jpg", ["a person", "a car"]'
    takes_fixed_shapes = takes_preprocess = False
    head = ("logit_scale",)
    outputs = ("logits_per_image", "logits_per_text", "text_embeds", "image_embeds")
    measure = PairedEmbeddings()
    usage_output = 'print(texts[outputs["logits_per_image"][0].argmax()])'

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        """A vision-language model has both configs too. It names the token that stands for a picture."""
        has_towers = architecture.endswith("Model") and config.keys() >= {"text_config", "vision_config"}
        return has_towers and not any("image_token" in key for key in config)

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self._text, self._vision = towers.TextTower(files, settings), towers.VisionTower(files, settings)
        self.labels = []
        self.usage_input = f"""{USAGE}\
texts = ["This is a photo of the sea.", "This is a photo of a cat."]
inputs = processor(text=texts, images=image, padding="max_length", truncation=True, return_tensors="np")"""

    @property
    def graphs(self) -> dict[str, HubTask[Any]]:
        name = self.settings.name
        return {name: self, f"text_{name}": self._text, f"vision_{name}": self._vision}

    @property
    def max_length(self) -> int | None:
        return self._text.max_length

    @property
    def tested_length(self) -> int:
        return self._text.tested_length

    @property
    def untested(self) -> list[str]:
        return [*self._text.untested, "the towers' vectors against each other: each is judged alone"]

    def check_files(self, names: Collection[str]) -> None:
        self._text.check_files(names)
        self._vision.check_files(names)

    def save_processor(self, folder: Path) -> None:
        self._text.save_processor(folder)
        self._vision.save_processor(folder)

    def inspect(self, model: Any) -> None:
        if not (hasattr(model, self._text.method) and hasattr(model, self._vision.method)):
            raise BadInput(f"{type(model).__name__} has no text and vision towers. Pass the right --task.")
        self._text.inspect(model.text_model)
        self.input_axes = ("sequence_length",) * self._text.takes_mask + (
            "image_batch_size",
            *self.input_axes,
        )

    def read(self, row: Row) -> Sample[Picture]:
        return replace(super().read(row), label=self._text.read(row).input.first)

    def of_length(self, samples: Sequence[Sample[Picture]], length: int) -> Sample[Picture]:
        return replace(super().of_length(samples, length), label=samples[length % len(samples)].label)

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        texts = [*(sample.label for sample in samples), OTHER_TEXT]
        encoded = self._text.encode([Sample(Text(text), samples[0].where) for text in texts])
        return Encoded(self._vision.encode(samples).tensors | encoded.tensors, cut=encoded.cut)

    def encode_row(self, sample: Sample[Picture]) -> tuple[Encoded, Any]:
        tokens = self._text.tokenize(Text(sample.label)).input_ids
        return self.encode([sample]), Caption(tokens=tokens, is_label=sample.label not in builtin.sentences())
