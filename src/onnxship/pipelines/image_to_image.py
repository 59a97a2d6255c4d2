"""A picture from a picture, as in super-resolution."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxship.core.model_files import read_json, update_json
from onnxship.gate.measures.pixels import Pictures
from onnxship.pipelines.base.hub_task import Encoded, Lengths, Sample
from onnxship.pipelines.base.image import ImageTask, Picture, pixels_of


class ImageToImage(ImageTask):
    name = "image-to-image"
    architectures = ("ForImageSuperResolution",)
    auto_model = "AutoModelForImageToImage"
    head = ("upsample", "final_convolution")
    outputs = ("reconstruction",)
    output_axes = ("output_height", "output_width")
    lengths = Lengths(shortest=16, traced=(40, 40), typical=64, longest=128)
    takes_much_memory = True
    takes_fixed_shapes = False
    measure = Pictures()
    usage_output = """\
pixels = outputs["reconstruction"][0].clip(0, 1).transpose(1, 2, 0)  # It has the processor's padding too.
print(Image.fromarray((pixels * 255).round().astype(np.uint8).squeeze()).size)"""

    @property
    def untested(self) -> list[str]:
        return [f"pictures of more than {self.lengths.longest} pixels a side: a row counts with its middle"]

    def save_processor(self, folder: Path) -> None:
        """transformers.js knows the multiple to pad to only by its older name."""
        super().save_processor(folder)
        stored = read_json(path := folder / "preprocessor_config.json")
        if "size_divisor" in stored and not stored.get("pad_size"):
            update_json(path, {"pad_size": stored["size_divisor"]})

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """These models keep every pixel, so a whole photo takes minutes. Resizing would change its detail."""
        pictures = list(map(pixels_of, samples))
        width, height = np.min([it.size for it in pictures], axis=0).clip(max=self.lengths.longest).tolist()
        corners = (((it.width - width) // 2, (it.height - height) // 2) for it in pictures)
        return super().encode(
            [
                replace(sample, input=picture.crop((left, top, left + width, top + height)))
                for sample, picture, (left, top) in zip(samples, pictures, corners, strict=True)
            ]
        )
