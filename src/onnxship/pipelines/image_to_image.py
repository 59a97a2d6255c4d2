"""A picture from a picture, as in super-resolution."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxship.core.model_files import read_json, update_json
from onnxship.gate.measures.signals import Pictures
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Lengths, Sample
from onnxship.pipelines.readers.picture import CostlyPictureReader, Picture, pixels_of
from onnxship.predict.maps import Upscaler


class CroppingReader(CostlyPictureReader):
    output_axes = ("output_height", "output_width")
    lengths = Lengths(shortest=16, traced=(40, 40), typical=64, longest=128)
    untested = (f"pictures of more than {lengths.longest} pixels a side: a row counts with its middle",)
    most_pixels_given = lengths.longest**2

    def save_files(self, folder: Path) -> None:
        """transformers.js knows the multiple to pad to only by its older name."""
        super().save_files(folder)
        stored = read_json(path := folder / "preprocessor_config.json")
        if "size_divisor" in stored and not stored.get("pad_size"):
            update_json(path, {"pad_size": stored["size_divisor"]})

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """These models keep every pixel, so a whole photo takes minutes. Resizing would change its detail."""
        pictures = list(map(pixels_of, samples))
        width, height = np.min([it.size for it in pictures], axis=0).clip(max=self.lengths.longest).tolist()
        middles = []
        for sample, picture in zip(samples, pictures, strict=True):
            left, top = (picture.width - width) // 2, (picture.height - height) // 2
            middles.append(replace(sample, input=picture.crop((left, top, left + width, top + height))))
        return super().encode(middles)


class ImageToImage(Head):
    name = "image-to-image"
    reads = CroppingReader
    architectures = ("ForImageSuperResolution",)
    auto_model = "AutoModelForImageToImage"
    weight_names = ("upsample", "final_convolution")
    outputs = ("reconstruction",)
    takes_fixed_shapes = False
    measure = Pictures()
    predictor = Upscaler
