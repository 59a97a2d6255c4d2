"""Pictures: checked as a set once they are drawn, and then put through the checkpoint's image processor."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image
from PIL.Image import open as open_image

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import read_json, update_json
from onnxship.data import builtin, media
from onnxship.data.media import DeepPicture, File
from onnxship.data.reading import Reading
from onnxship.data.row import Row
from onnxship.pipelines.base.reader import Encoded, Lengths, Reader, Sample, is_timm
from onnxship.predict.base import Predictor
from onnxship.predict.picture import PictureModel
from onnxship.predict.picture_files import Span

Picture = File | DeepPicture | Image | int
"""A file, its pixels, or the seed of a built-in picture."""
BLANK_WITHIN = 3
"""In levels of 255. Compression leaves this much noise in a picture of one shade."""


class PictureReader(Reader[Picture]):
    modality = "image"
    auto_processor = "AutoImageProcessor"
    processor_kind = "image processor"
    columns = ("image",)
    input_axes: tuple[str, ...] = ("height", "width")
    output_axes: tuple[str, ...] = ("feature_height", "feature_width")
    lengths = Lengths(shortest=64, traced=(160, 160), typical=224, longest=448)
    predictor: type[Predictor] = PictureModel
    most_pixels_given = 1 << 20
    """Of a row in the end-to-end check. An answer for each pixel and class of a photo takes gigabytes."""

    def check_files(self, names: Collection[str]) -> None:
        if not is_timm(self.config):
            super().check_files(names)
        elif find_spec("timm") is None:
            raise BadInput(
                f"{self.files.source} is a timm model. "
                "Install onnxship with its timm extra, or run: pip install timm"
            )

    def load_processor(self, **options: Any) -> Any:
        options |= {"backend": "pil"} if self.settings.insists_on_pillow else {}
        return super().load_processor(**options)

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
        has_mask = "pixel_mask" in getattr(self.processor, "model_input_names", ())
        if not (has_mask and getattr(self.processor, "do_pad", False)):
            pictures = [picture.resize(sizes[0]) for picture in pictures]
        if self.config.get("num_channels") == 1:
            pictures = [picture.convert("L") for picture in pictures]
        features = self.processor(pictures, return_tensors="pt" if is_timm(self.config) else "np")
        return Encoded({name: np.asarray(array) for name, array in features.items()}, sizes=sizes)

    def as_given(self, sample: Sample[Picture]) -> Any:
        fits = isinstance(sample.input, int) or math.prod(pixels_of(sample).size) <= self.most_pixels_given
        return plain_file(sample.input) if fits else None

    def awkward_inputs(self) -> dict[str, Any]:
        return builtin.awkward_pictures()

    def save_files(self, folder: Path) -> None:
        """Old checkpoints give a size as a bare number, which transformers.js may refuse."""
        stored = read_json(path := folder / "preprocessor_config.json")
        if bare := [key for key in ("size", "crop_size") if isinstance(stored.get(key), int | list)]:
            update_json(path, {key: self.processor.to_dict().get(key, stored[key]) for key in bare})


class CostlyPictureReader(PictureReader):
    """For a model that takes much memory a picture. Its batches are bounded by the pictures' heights."""

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        batch = super().encode(samples)
        return replace(batch, lengths=[batch.tensors["pixel_values"].shape[2]] * len(samples))


def picture_in(row: Row) -> Picture:
    return row.get("image") if row.where == builtin.WHERE else media.image_in(row)


def plain_file(picture: Picture | None) -> bytes | None:
    """None for a deep or transparent picture. transformers reads those otherwise than a viewer shows them."""
    if isinstance(picture, int):
        return builtin.small_picture(picture)
    if not isinstance(picture, File):
        return None
    content = picture if isinstance(picture, bytes) else picture.read_bytes()
    with open_image(BytesIO(content)) as stored:
        return None if stored.has_transparency_data else content


def picture_hash(picture: Picture, where: str) -> str:
    if not isinstance(picture, File):
        return hash_value(picture)
    media.check_image(picture, where)
    return media.content_hash(picture)


def pixels_of(sample: Sample[Picture]) -> Image:
    if isinstance(sample.input, File | DeepPicture):
        return media.read_image(sample.input, sample.where)
    return builtin.picture(sample.input) if isinstance(sample.input, int) else sample.input


def settle_pictures(samples: Sequence[Sample[Any]], reading: Reading) -> list[Sample[Any]]:
    """The samples, each deep picture with the span of the whole set. A set of blank pictures is refused."""
    if "image" not in reading.inputs:
        return list(samples)
    stored = {file: media.stored_depth(file, it.where) for it in samples for file in _pictures_in(it.input)}
    depths = {file: depth for file, depth in stored.items() if depth}
    spans: dict[int, Span] = {}  # Files of 16 and of 32 bits are unlikely to come from one source.
    for bits, span in depths.values():
        spans[bits] = spans.get(bits, span) | span
    for bits, span in sorted(spans.items()):
        reading.note(
            f"The {bits}-bit pictures use {span.bits} bits, so {span.lowest} was read as black and "
            f"{span.lowest + 2**span.bits - 1} as white. predict.py does the same, and so must other code."
        )
    deep = {file: DeepPicture(file, bits, spans[bits]) for file, (bits, _) in depths.items()}
    settled = [replace(sample, input=_replaced(sample.input, deep)) for sample in samples]
    if stored and reading.main_input == "image":
        _refuse_if_all_blank(settled)
    return settled


def spans_in(samples: Sequence[Sample[Any]]) -> dict[str, tuple[int, int]]:
    """The span that `settle_pictures` gave the deep pictures, by the bits in which they are stored."""
    deep = (it for sample in samples for it in _pictures_in(sample.input) if isinstance(it, DeepPicture))
    return {str(it.bits): (it.span.lowest, it.span.highest) for it in deep}


def _refuse_if_all_blank(samples: Sequence[Sample[Any]]) -> None:
    """Blank is black, white, or one grey for all. A model may well be meant to tell plain colours apart."""
    shades = []
    for sample in samples:
        for picture in _pictures_in(sample.input):
            levels = np.asarray(media.read_image(picture, sample.where))
            if np.ptp(levels) > BLANK_WITHIN:
                return
            shades.append(int(levels.min()))
    greys = [shade for shade in shades if BLANK_WITHIN < shade < 255 - BLANK_WITHIN]
    if not greys or max(greys) - min(greys) <= BLANK_WITHIN:
        raise BadInput(
            f"{samples[0].where} has a blank picture, and so has every other row that was drawn. Check "
            "how the pictures were saved, and that --data names them and not their masks."
        )


def _pictures_in(given: object) -> Iterator[Any]:
    """An input is a picture, or a tuple that holds pictures beside words."""
    if isinstance(given, File | DeepPicture):
        yield given
    elif isinstance(given, tuple):
        for part in given:
            yield from _pictures_in(part)


def _replaced(given: object, deep: dict[File, DeepPicture]) -> object:
    if isinstance(given, tuple):
        rebuild = getattr(given, "_make", tuple)
        return rebuild(_replaced(part, deep) for part in given)
    return deep.get(given, given) if isinstance(given, File) else given
