"""Pictures through the checkpoint's image processor."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import read_json, update_json
from onnxship.data import builtin, media
from onnxship.data.row import Row
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.reader import Encoded, Lengths, Reader, Sample, is_timm

Picture = Path | bytes | media.DeepPicture | Image | int
"""A file, its pixels, or the seed of a built-in picture."""

MAKE_IMAGE = """\
from PIL import Image
image = Image.new("RGB", (320, 240), "teal")  # Put your own picture here.
"""
INPUTS = 'inputs = processor(image, return_tensors="np")'
TIMM_INPUTS = 'inputs = {"pixel_values": processor(image)["pixel_values"].numpy()}  # This needs timm.'


class PictureReader(Reader[Picture]):
    modality = "image"
    auto_processor = "AutoImageProcessor"
    columns = ("image",)
    input_axes: tuple[str, ...] = ("height", "width")
    output_axes: tuple[str, ...] = ("feature_height", "feature_width")
    lengths = Lengths(shortest=64, traced=(160, 160), typical=224, longest=448)

    @property
    def example(self) -> Example:
        inputs = TIMM_INPUTS if is_timm(self.config) else INPUTS
        return Example(make_inputs=MAKE_IMAGE + inputs, js_arguments='"photo.jpg"')

    def check_files(self, names: Collection[str]) -> None:
        if not is_timm(self.config):
            self.require_processor_config(names, "image processor")
        elif find_spec("timm") is None:
            raise BadInput(
                f"{self.files.source} is a timm model. "
                "Install onnxship with its timm extra, or run: pip install timm"
            )

    def builtin_rows(self) -> Iterator[Row]:
        return (Row({"image": seed}, builtin.WHERE) for seed in range(builtin.PICTURES))

    def read(self, row: Row) -> Picture:
        return picture_in(row)

    def content_hash(self, sample: Sample[Any]) -> str:
        return picture_hash(sample.input, sample.where)

    def of_length(self, samples: Sequence[Sample[Picture]], length: int) -> Sample[Picture]:
        """Upright, square or wide, so that a processor which keeps the shape shows that both axes vary."""
        shapes = {self.lengths.shortest: (length, length * 3 // 2), self.lengths.typical: (length, length)}
        size = shapes.get(length, (length * 3 // 2, length))
        picture = pixels_of(samples[length % len(samples)])
        return Sample(picture.resize(size), f"A picture {size[1]} pixels high")

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """A processor may keep each picture's shape. Unless it pads under a mask, all get the first's."""
        pictures = list(map(pixels_of, samples))
        sizes = [picture.size for picture in pictures]
        if not self._pads_under_a_mask:
            pictures = [picture.resize(sizes[0]) for picture in pictures]
        if self.config.get("num_channels") == 1:
            pictures = [picture.convert("L") for picture in pictures]
        features = self.processor(pictures, return_tensors="pt" if is_timm(self.config) else "np")
        return Encoded({name: np.asarray(array) for name, array in features.items()}, sizes=sizes)

    def save_files(self, folder: Path) -> None:
        """Old checkpoints give a size as a bare number, which transformers.js may refuse."""
        stored = read_json(path := folder / "preprocessor_config.json")
        if bare := [key for key in ("size", "crop_size") if isinstance(stored.get(key), int | list)]:
            update_json(path, {key: self.processor.to_dict().get(key, stored[key]) for key in bare})

    @property
    def _pads_under_a_mask(self) -> bool:
        has_mask = "pixel_mask" in getattr(self.processor, "model_input_names", ())
        return has_mask and bool(getattr(self.processor, "do_pad", False))


class CostlyPictureReader(PictureReader):
    """For a model that takes much memory a picture. Its batches are bounded by the pictures' heights."""

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        batch = super().encode(samples)
        return replace(batch, lengths=[batch.tensors["pixel_values"].shape[2]] * len(samples))


def picture_in(row: Row) -> Picture:
    return row.get("image") if row.where == builtin.WHERE else media.image_in(row)


def picture_hash(picture: Picture, where: str) -> str:
    if not isinstance(picture, Path | bytes):
        return hash_value(picture)
    media.check_image(picture, where)
    return media.content_hash(picture)


def pixels_of(sample: Sample[Picture]) -> Image:
    if isinstance(sample.input, Path | bytes | media.DeepPicture):
        return media.read_image(sample.input, sample.where)
    return builtin.picture(sample.input) if isinstance(sample.input, int) else sample.input
