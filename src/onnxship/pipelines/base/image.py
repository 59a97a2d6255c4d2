"""What the image tasks share: pictures through the checkpoint's image processor."""

from collections.abc import Collection, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.data import builtin, media
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.hub_task import Encoded, HubTask, Lengths, Sample, TaskSettings
from onnxship.settings.records import UserFiles

Picture = Path | bytes | Image | int
"""A file, its pixels, or the seed of a built-in picture."""

USAGE = """\
from PIL import Image
image = Image.new("RGB", (320, 240), "teal")  # Put your own picture here.
"""
INPUTS = 'inputs = processor(image, return_tensors="np")'
TIMM_INPUTS = 'inputs = {"pixel_values": processor(image)["pixel_values"].numpy()}  # This needs timm.'


def is_timm(config: dict[str, Any]) -> bool:
    """transformers wraps such a model, and takes its preprocessing from this config."""
    return "pretrained_cfg" in config


class ImageTask(HubTask[Picture]):
    modality = "image"
    auto_processor = "AutoImageProcessor"
    columns = Columns(inputs=("image",))
    input_axes = ("height", "width")
    output_axes = ("feature_height", "feature_width")
    lengths = Lengths(shortest=64, traced=(160, 160), typical=224, longest=448)

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.from_timm = is_timm(self.config)
        self.usage_input = USAGE + (TIMM_INPUTS if self.from_timm else INPUTS)
        if self.from_timm:
            count = self.config.get("num_classes", 0)
            self.labels = self.config.get("label_names") or [f"LABEL_{index}" for index in range(count)]

    def check_files(self, names: Collection[str]) -> None:
        if not self.from_timm:
            self.require_processor_config(names, "image processor")
        elif find_spec("timm") is None:
            raise BadInput(
                f"{self.files.source} is a timm model. "
                "Install onnxship with its timm extra, or run: pip install timm"
            )

    def builtin_rows(self) -> Iterator[Row]:
        return (Row({"image": seed}, builtin.WHERE) for seed in range(builtin.PICTURES))

    def read(self, row: Row) -> Sample[Picture]:
        return Sample(media.image_in(row) if self.files.data else row.get("image"), row.where)

    def content_hash(self, sample: Sample[Any]) -> str:
        if not isinstance(sample.input, Path | bytes):
            return hash_value(sample.input)
        media.check_image(sample.input, sample.where)
        return media.content_hash(sample.input)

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
        features = self.processor(pictures, return_tensors="pt" if self.from_timm else "np")
        return Encoded({name: np.asarray(array) for name, array in features.items()})


def _pixels(sample: Sample[Picture]) -> Image:
    if isinstance(sample.input, Path | bytes):
        return media.read_image(sample.input, sample.where)
    return builtin.picture(sample.input) if isinstance(sample.input, int) else sample.input
