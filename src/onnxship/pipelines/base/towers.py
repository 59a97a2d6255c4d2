"""The two halves of a model such as CLIP, each of which ships as a graph of its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from onnxship.core.errors import BadInput
from onnxship.data import builtin, media
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.image import ImageTask
from onnxship.pipelines.base.text import Text, TextTask
from onnxship.settings.records import UserFiles

NAME = "zero-shot-image-classification"
COLUMNS = Columns(inputs=("image",), truths=("text",))


class VisionTower(ImageTask):
    name, columns, usage_output = NAME, COLUMNS, ""
    method, outputs = "get_image_features", ("image_embeds",)
    measure = Embeddings(output="image_embeds")


class TextTower(TextTask):
    name, columns, usage_output = NAME, COLUMNS, ""
    method, outputs = "get_text_features", ("text_embeds",)
    measure = Embeddings(output="text_embeds")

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

    def inspect(self, model: Any) -> None:
        """config.json may leave out the defaults, such as the number of positions."""
        self.config = model.config.to_dict()
        super().inspect(model)
        if not self.takes_mask and self.tested_length != self.trained_length:
            raise BadInput(
                f"This model reads its answer after {self.trained_length} tokens, padding included, so "
                f"a length of {self.tested_length} would change it. Leave out --max-length."
            )

    def read(self, row: Row) -> Sample[Text]:
        """A picture without a text gets a built-in one, the same wherever its row stands."""
        if text := row.optional_text("text"):
            return Sample(Text(text), row.where)
        picture = media.image_in(row) if self.files.data else row.get("image")
        key = picture if isinstance(picture, bytes) else Path(str(picture)).name.encode(errors="replace")
        return Sample(Text(self._sentences[xxhash.xxh32_intdigest(key) % len(self._sentences)]), row.where)

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        batch = super().pad(rows, cut=cut)
        return batch if self.takes_mask else replace(batch, tensors={"input_ids": batch.tensors["input_ids"]})
