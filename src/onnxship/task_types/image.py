"""What the image tasks share: pictures through the checkpoint's image processor."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from onnxship.data import builtin, media
from onnxship.data.rows import Row
from onnxship.hashing import hash_file, hash_value
from onnxship.task_types.base import Encoded, Lengths, Sample, TaskType

Picture = Path | Image | int
"""A file, its pixels, or the seed of a built-in picture."""


class ImageTask(TaskType[Picture]):
    modality = "image"
    auto_processor = "AutoImageProcessor"
    input_axes = ("height", "width")
    output_axes = ("feature_height", "feature_width")
    lengths = Lengths(shortest=64, traced=(160, 160), typical=224, longest=448)
    usage_input = """\
from PIL import Image
image = Image.new("RGB", (320, 240), "teal")  # Put your own picture here.
inputs = processor(image, return_tensors="np")"""

    def check_files(self, names: Collection[str]) -> None:
        self.require_processor_config(names, "image processor")

    def builtin_rows(self) -> Iterator[Row]:
        return (Row({"image": seed}, builtin.WHERE) for seed in range(builtin.PICTURES))

    def read(self, row: Row) -> Sample[Picture]:
        return Sample(row.path("image") if self.settings.data else row.get("image"), row.where)

    def content_hash(self, sample: Sample[Any]) -> str:
        if not isinstance(sample.input, Path):
            return hash_value(sample.input)
        media.check_image(sample.input, sample.where)
        return hash_file(sample.input)

    def of_length(self, samples: Sequence[Sample[Picture]], length: int) -> Sample[Picture]:
        """Square at the typical size only, so that a processor which keeps the shape shows both axes."""
        size = (length, length) if length == self.lengths.typical else (length * 3 // 2, length)
        return Sample(_pixels(samples[length % len(samples)]).resize(size), f"A picture {length} pixels high")

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """Pictures in one batch get the first one's size, since a processor may keep their shape."""
        first, *others = map(_pixels, samples)
        pictures = [first, *(picture.resize(first.size) for picture in others)]
        if self.config.get("num_channels") == 1:
            pictures = [picture.convert("L") for picture in pictures]
        features = self.processor(pictures, return_tensors="np")
        return Encoded({name: np.asarray(array) for name, array in features.items()})


def _pixels(sample: Sample[Picture]) -> Image:
    if isinstance(sample.input, Path):
        return media.read_image(sample.input, sample.where)
    return builtin.picture(sample.input) if isinstance(sample.input, int) else sample.input
