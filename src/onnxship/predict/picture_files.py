"""Decoding a picture as a viewer shows it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from onnxship.predict.tensors import Array

NATIVE_ORDER = "16L" if sys.byteorder == "little" else "16B"
OTHER_ORDER = {"16B": "16L", "16L": "16B"}


@dataclass(frozen=True)
class Span:
    """The lowest and highest sample of a picture or a set. Sensors often use fewer bits than are stored."""

    lowest: int
    highest: int

    @classmethod
    def of(cls, samples: Array) -> Self:
        """A sample with all its bits set is a saturated or missing pixel, and says nothing of the depth."""
        measured = samples[~np.isin(samples, [2**16 - 1, np.iinfo(samples.dtype).max])]
        return cls(int(measured.min(initial=0)), int(measured.max(initial=0)))

    def __or__(self, other: Self) -> Self:
        return type(self)(min(self.lowest, other.lowest), max(self.highest, other.highest))

    @property
    def bits(self) -> int:
        """Rounded up to 8, 10, 12 and so on, as sensors have them. A set need not reach its white."""
        used = (self.highest - self.lowest).bit_length()
        return max(8, used + used % 2)

    def to_8_bits(self, samples: Array) -> Array:
        return ((samples.astype(np.int64) - self.lowest) >> (self.bits - 8)).clip(0, 255).astype(np.uint8)


def decode_picture(file: Path | BytesIO, spans: Mapping[int, Span]) -> Image.Image:
    """A picture of more than 8 bits is scaled by the span for its stored bits, or else by its own."""
    samples = deep_samples(file)
    with Image.open(file) as stored:
        if samples is None:
            return as_shown(stored)
        span = spans.get(8 * samples.itemsize) or Span.of(samples)
        scaled = Image.fromarray(span.to_8_bits(samples))
        if stored.mode == "RGBA":
            scaled.putalpha(ImageOps.exif_transpose(stored).getchannel("A"))
        return as_shown(scaled)


def as_shown(image: Image.Image) -> Image.Image:
    """In RGB: upright, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def from_pixels(pixels: Array) -> Image.Image | None:
    """From uint8 pixels with 1, 3 or 4 channels, which may come first or last. None for any other array."""
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype != np.uint8 or not pixels.size or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        return None
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def deep_samples(file: Path | BytesIO) -> Array | None:
    """The upright picture's grey or RGB samples as they are stored. None if they have only 8 bits."""
    with Image.open(file) as image:
        if image.mode.startswith("I"):
            return np.asarray(ImageOps.exif_transpose(image))
        if not image.mode.startswith("RGB") or not any(map(_byte_order, image.tile)):
            return None
        high = np.asarray(ImageOps.exif_transpose(image))
    # Pillow keeps only the high byte of 16-bit colour. Decoding in the other byte order gives the low one.
    with Image.open(file) as image:
        image.tile = list(map(_in_other_order, image.tile))
        low = np.asarray(ImageOps.exif_transpose(image))
    return (high.astype(np.uint16) << 8 | low)[..., :3]


def _raw_mode(tile: Any) -> str:
    """Pillow's name for how the file stores a pixel, as in RGB;16B."""
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _byte_order(tile: Any) -> str | None:
    channels, _, order = _raw_mode(tile).replace("16N", NATIVE_ORDER).partition(";")
    return order if channels in ("RGB", "RGBA", "RGBX") and order in OTHER_ORDER else None


def _in_other_order(tile: Any) -> Any:
    swapped = f"{_raw_mode(tile).partition(';')[0]};{OTHER_ORDER[str(_byte_order(tile))]}"
    return tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
