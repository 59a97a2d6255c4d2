"""What the image tasks share: pictures through the checkpoint's image processor."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL.Image import Image

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import read_json, update_json
from onnxship.data import builtin, media
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.hub_task import Encoded, HubTask, Lengths, Sample, TaskSettings
from onnxship.settings.records import UserFiles

Picture = Path | bytes | media.DeepPicture | Image | int
"""A file, its pixels, or the seed of a built-in picture."""

USAGE = """\
from PIL import Image
image = Image.new("RGB", (320, 240), "teal")  # Put your own picture here.
"""
INPUTS = 'inputs = processor(image, return_tensors="np")'
TIMM_INPUTS = 'inputs = {"pixel_values": processor(image)["pixel_values"].numpy()}  # This needs timm.'


def is_timm(config: Mapping[str, Any]) -> bool:
    """transformers wraps such a model, and takes its preprocessing from this config."""
    return "pretrained_cfg" in config


class ImageTask(HubTask[Picture]):
    modality = "image"
    js_arguments = '"photo.jpg"'
    auto_processor = "AutoImageProcessor"
    columns = Columns(inputs=("image",))
    input_axes: tuple[str, ...] = ("height", "width")
    output_axes: ClassVar[tuple[str, ...]] = ("feature_height", "feature_width")
    lengths = Lengths(shortest=64, traced=(160, 160), typical=224, longest=448)
    takes_much_memory = False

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
        return picture_hash(sample.input, sample.where)

    def of_length(self, samples: Sequence[Sample[Picture]], length: int) -> Sample[Picture]:
        """Upright, square or wide, so that a processor which keeps the shape shows that both axes vary."""
        shapes = {self.lengths.shortest: (length, length * 3 // 2), self.lengths.typical: (length, length)}
        size = shapes.get(length, (length * 3 // 2, length))
        return Sample(
            pixels_of(samples[length % len(samples)]).resize(size), f"A picture {size[1]} pixels high"
        )

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """A processor may keep each picture's shape. Unless it pads under a mask, all get the first's."""
        pictures = list(map(pixels_of, samples))
        if not self._pads_under_a_mask:
            pictures = [picture.resize(pictures[0].size) for picture in pictures]
        if self.config.get("num_channels") == 1:
            pictures = [picture.convert("L") for picture in pictures]
        features = self.processor(pictures, return_tensors="pt" if self.from_timm else "np")
        tensors = {name: np.asarray(array) for name, array in features.items()}
        # Batches are cut short by the sum of their lengths.
        heights = [tensors["pixel_values"].shape[2]] * len(pictures) if self.takes_much_memory else []
        return Encoded(tensors, heights)

    def save_processor(self, folder: Path) -> None:
        """Old checkpoints give a size as a bare number, which transformers.js may refuse."""
        stored = read_json(path := folder / "preprocessor_config.json")
        if bare := [key for key in ("size", "crop_size") if isinstance(stored.get(key), int | list)]:
            update_json(path, {key: self.processor.to_dict().get(key, stored[key]) for key in bare})

    @property
    def _pads_under_a_mask(self) -> bool:
        has_mask = "pixel_mask" in getattr(self.processor, "model_input_names", ())
        return has_mask and bool(getattr(self.processor, "do_pad", False))


def picture_hash(picture: Picture, where: str) -> str:
    if not isinstance(picture, Path | bytes):
        return hash_value(picture)
    media.check_image(picture, where)
    return media.content_hash(picture)


def pixels_of(sample: Sample[Picture]) -> Image:
    if isinstance(sample.input, Path | bytes | media.DeepPicture):
        return media.read_image(sample.input, sample.where)
    return builtin.picture(sample.input) if isinstance(sample.input, int) else sample.input
