"""An encoder-decoder that reads or describes a picture, as TrOCR does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.hub_task import Sample, TaskSettings
from onnxship.pipelines.base.image import ImageTask, Picture
from onnxship.pipelines.base.transcribing import Transcribing
from onnxship.settings.records import UserFiles


class ImageToText(Transcribing[Picture], ImageTask):
    name = "image-to-text"
    architectures = ("VisionEncoderDecoderModel", "ForConditionalGeneration")
    auto_model = "AutoModelForImageTextToText"
    columns = Columns(inputs=("image",), truths=("text",))

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return cls.fits(architecture) and cls.suits(config) and "vision_config" in config

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return bool(config.get("is_encoder_decoder"))

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.usage_input = self.usage_input.replace("inputs =", "source =")

    @property
    def decoder_positions(self) -> int | None:
        decoder: dict[str, Any] = self.config.get("decoder", {})
        return decoder.get("max_position_embeddings") or decoder.get("n_positions")

    @property
    def untested(self) -> list[str]:
        return ["a prompt for the decoder, sampling and beam search"]

    def read(self, row: Row) -> Sample[Picture]:
        return replace(super().read(row), label=row.optional_text("text"))
