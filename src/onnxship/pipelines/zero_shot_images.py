"""How well each text fits each picture, as CLIP and SigLIP tell: the joint graph, and each tower alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Caption, Embeddings, PairedEmbeddings
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Config, Encoded, Sample, TaskSettings
from onnxship.pipelines.readers.picture import Picture, PictureReader, picture_in
from onnxship.pipelines.readers.text import Text, TextReader
from onnxship.predict.zero_shot_pictures import ZeroShotImageClassifier
from onnxship.settings.records import UserFiles

NAME = "zero-shot-image-classification"
OTHER_TEXT = "This is a photo of a dog."
"""It follows the pictures' own texts in each batch, so that the export sees the two counts differ."""


class CaptionReader(TextReader):
    columns = ("image",)

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.config = self.config.get("text_config") or {}
        self._sentences = builtin.sentences()

    @property
    def takes_mask(self) -> bool:
        return "attention_mask" in self.processor.model_input_names

    @property
    def padded_length(self) -> int | None:
        """Without a mask, padding is part of the input. Such a model is trained on texts of full length."""
        return super().padded_length if self.takes_mask else self.tested_length

    def inspect(self, model: Any, task: str) -> None:
        """config.json may leave out the defaults, such as the number of positions."""
        self.config = model.config.to_dict()
        super().inspect(model, task)
        if not self.takes_mask and self.tested_length != self.trained_length:
            raise BadInput(
                f"This model reads its answer after {self.trained_length} tokens, padding included, so "
                f"a length of {self.tested_length} would change it. Leave out --max-length."
            )

    def read(self, row: Row) -> Text:
        """A picture without a text gets a built-in one, the same wherever its row stands."""
        if text := row.optional_text("text"):
            return Text(text)
        picture = picture_in(row)
        key = picture if isinstance(picture, bytes) else Path(str(picture)).name.encode(errors="replace")
        return Text(self._sentences[xxhash.xxh32_intdigest(key) % len(self._sentences)])

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        return batch if self.takes_mask else replace(batch, tensors={"input_ids": batch.tensors["input_ids"]})


class CaptionedPictureReader(PictureReader):
    """A sample's label is the text that goes with its picture."""

    inner: CaptionReader
    predictor = ZeroShotImageClassifier

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.inner = CaptionReader(files, settings)

    def check_files(self, names: Collection[str]) -> None:
        self.inner.check_files(names)
        super().check_files(names)

    def save_files(self, folder: Path) -> None:
        self.inner.save_files(folder)
        super().save_files(folder)

    def inspect(self, model: Any, task: str) -> None:
        self.inner.inspect(model.text_model, task)
        text_axes = self.inner.input_axes if self.inner.takes_mask else ()
        self.input_axes = (*text_axes, "image_batch_size", *PictureReader.input_axes)

    def of_length(self, samples: Sequence[Sample[Picture]], length: int) -> Sample[Picture]:
        return replace(super().of_length(samples, length), label=samples[length % len(samples)].label)

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        texts = [*(sample.label for sample in samples), OTHER_TEXT]
        encoded = self.inner.encode([Sample(Text(text), samples[0].where) for text in texts])
        return Encoded(super().encode(samples).tensors | encoded.tensors, cut=encoded.cut)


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

    @classmethod
    def claims(cls, architecture: str, config: Config) -> bool:
        """A vision-language model has both configs too. It names the token that stands for a picture."""
        has_towers = architecture.endswith("Model") and config.keys() >= {"text_config", "vision_config"}
        return has_towers and not any("image_token" in key for key in config)

    @property
    def towers(self) -> dict[str, Head]:
        pictures = PictureReader(self.files, self.reader.settings)
        return {"text": TextTower(self.reader.inner), "vision": VisionTower(pictures)}

    def inspect(self, model: Any) -> None:
        if not (hasattr(model, TextTower.method) and hasattr(model, VisionTower.method)):
            raise BadInput(f"{type(model).__name__} has no text and vision towers. Pass the right --task.")

    def label_of(self, row: Row, given: Any) -> str:
        return self.reader.inner.read(row).first

    def truth(self, sample: Sample[Any], batch: Encoded) -> Caption:
        tokens = self.reader.inner.tokenize(Text(sample.label)).input_ids
        return Caption(tokens=tokens, is_label=sample.label not in builtin.sentences())
