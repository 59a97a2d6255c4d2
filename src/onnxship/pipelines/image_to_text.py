"""An encoder-decoder that reads or describes a picture, as TrOCR does."""

from collections.abc import Mapping
from typing import Any

from onnxship.pipelines.base.generative import Transcribing
from onnxship.pipelines.readers.picture import PictureReader


class ImageToText(Transcribing):
    name = "image-to-text"
    reads = PictureReader
    architectures = ("VisionEncoderDecoderModel", "ForConditionalGeneration")
    auto_model = "AutoModelForImageTextToText"
    untested = ("a prompt for the decoder, sampling and beam search",)

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return cls.fits(architecture) and cls.suits(config) and "vision_config" in config

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return bool(config.get("is_encoder_decoder"))

    @property
    def decoder_positions(self) -> int | None:
        decoder: dict[str, Any] = self.config.get("decoder", {})
        return decoder.get("max_position_embeddings") or decoder.get("n_positions")
