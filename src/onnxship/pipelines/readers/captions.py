"""Pictures with the texts that go with them, for a model such as CLIP that has a tower for each."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.pipelines.base.reader import Encoded, Sample, TaskSettings
from onnxship.pipelines.readers.picture import Picture, PictureReader, picture_in
from onnxship.pipelines.readers.text import Text, TextReader
from onnxship.settings.records import UserFiles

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

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.captions = CaptionReader(files, settings)

    @property
    def max_length(self) -> int | None:
        return self.captions.max_length

    @property
    def tested_length(self) -> int:
        return self.captions.tested_length

    @property
    def untested(self) -> list[str]:
        return self.captions.untested

    def check_files(self, names: Collection[str]) -> None:
        self.captions.check_files(names)
        super().check_files(names)

    def save_files(self, folder: Path) -> None:
        self.captions.save_files(folder)
        super().save_files(folder)

    def inspect(self, model: Any, task: str) -> None:
        self.captions.inspect(model.text_model, task)
        text_axes = self.captions.input_axes if self.captions.takes_mask else ()
        self.input_axes = (*text_axes, "image_batch_size", *PictureReader.input_axes)

    def of_length(self, samples: Sequence[Sample[Picture]], length: int) -> Sample[Picture]:
        return replace(super().of_length(samples, length), label=samples[length % len(samples)].label)

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        texts = [*(sample.label for sample in samples), OTHER_TEXT]
        encoded = self.captions.encode([Sample(Text(text), samples[0].where) for text in texts])
        return Encoded(super().encode(samples).tensors | encoded.tensors, cut=encoded.cut)
