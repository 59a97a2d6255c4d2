"""Decoding audio and pictures into what a processor takes."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
import soundfile
import soxr
from PIL import Image, ImageOps
from PIL.ImageFile import _Tile as Tile

from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.hashing import hash_file
from onnxship.core.tensors import Array
from onnxship.data import limits
from onnxship.data.row import Row

File = Path | bytes
"""A media file's path, or its bytes if the data embeds the file."""
SOUNDS = "WAV, FLAC, OGG or MP3"
PICTURES = "JPEG, PNG or WebP"
FAILURES = (OSError, ValueError, SyntaxError, soundfile.SoundFileError)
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
        return ((samples.astype(np.int64) - self.lowest) >> (self.bits - 8)).clip(max=255).astype(np.uint8)


@dataclass(frozen=True)
class DeepPicture:
    """A picture of more than 8 bits, with the span of its set. By its own, a dark one would turn bright."""

    file: File
    span: Span


def audio_in(row: Row) -> File:
    """The row's clip. Bare samples become a file in memory, so that all clips are read one way."""
    value = row.required("audio")
    if isinstance(value, dict) and value.get("array") is not None:
        row = Row({"audio": value["array"], "sampling_rate": value.get("sampling_rate")}, row.where)
    if not isinstance(row.get("audio"), list | np.ndarray):
        return row.file("audio")
    rate = row.optional_number("sampling_rate")
    if rate is None or not 1000 <= rate <= 1_000_000:
        raise row.wrong("sampling_rate", "the clip's rate in Hz, since the row holds bare samples")
    try:
        samples = np.asarray(row.get("audio"))
    except ValueError:
        raise row.wrong("audio", "a flat list of samples") from None
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        raise row.wrong("audio", "float or int16 samples, with one or two axes")
    samples = samples / 2**15 if samples.dtype == np.int16 else samples
    file = BytesIO()
    mono = samples.mean(axis=int(np.argmin(samples.shape))) if samples.ndim == 2 else samples
    # A float WAV would carry the time of writing, and so never hash the same.
    soundfile.write(file, mono.astype(np.float32), int(rate), format="AU", subtype="FLOAT")
    return file.getvalue()


def image_in(row: Row) -> File:
    pixels = row.required("image")
    if not isinstance(pixels, np.ndarray):
        return row.file("image")
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype != np.uint8 or not pixels.size or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise BadInput(
            f"{row.where}: 'image' is a {pixels.dtype} array of shape {pixels.shape}. It must hold "
            "uint8 pixels as they are before any scaling, with 1, 3 or 4 channels."
        )
    file = BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(file, "TIFF")
    return file.getvalue()


def content_hash(file: File) -> str:
    return hash_file(file) if isinstance(file, Path) else hashlib.sha256(file).hexdigest()


def check_audio(file: File, where: str) -> None:
    with _decoding(file, where, SOUNDS) as stream:
        if not soundfile.info(stream).frames:
            raise ValueError("it holds no sound")


def read_audio(file: File, where: str, *, rate: int, most_seconds: float) -> tuple[Array, bool]:
    """Mono float samples at `rate`, and whether the clip was cut."""
    with _decoding(file, where, SOUNDS) as stream, soundfile.SoundFile(stream) as clip:
        most = int(most_seconds * clip.samplerate)
        mono = clip.read(most, dtype="float32", always_2d=True).mean(axis=1)
        if not np.isfinite(mono).all():
            raise ValueError("it holds NaN or infinite samples")
        resampled = mono if clip.samplerate == rate else soxr.resample(mono, clip.samplerate, rate)
        return resampled, clip.frames > most


def check_image(file: File, where: str) -> None:
    with _decoding(file, where, PICTURES) as stream, Image.open(stream) as image:
        if image.width * image.height > limits.PIXELS:
            raise Image.DecompressionBombError
        image.draft("RGB", (32, 32))
        image.load()
        if image.mode == "F":
            raise ValueError("its pixels are floats, whose range is unknown")


def stored_depth(file: File, where: str) -> tuple[int, Span] | None:
    """The bits in which a sample is stored, and the samples' span. None for a picture of 8 bits."""
    with _decoding(file, where, PICTURES) as stream:
        samples = _deep_samples(stream)
    return None if samples is None else (8 * samples.itemsize, Span.of(samples))


def read_image(picture: File | DeepPicture, where: str) -> Image.Image:
    """In RGB, as a viewer shows it: upright, and on white where it is transparent."""
    file, span = (picture.file, picture.span) if isinstance(picture, DeepPicture) else (picture, None)
    with _decoding(file, where, PICTURES) as stream:
        with Image.open(stream) as stored:
            image = ImageOps.exif_transpose(stored)
        if (samples := _deep_samples(stream)) is not None:
            scaled = Image.fromarray((span or Span.of(samples)).to_8_bits(samples))
            if image.mode == "RGBA":
                scaled.putalpha(image.getchannel("A"))
            image = scaled
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


@contextmanager
def _decoding(file: File, where: str, formats: str) -> Iterator[Path | BytesIO]:
    subject = f"{where} names {file}, which" if isinstance(file, Path) else f"{where} holds a file that"
    with blaming_input(f"{subject} cannot be read", f"Save it as {formats}, or remove it.", FAILURES):
        if isinstance(file, Path) and not file.is_file():
            raise BadInput(f"{subject} does not exist. Paths start from the data file's folder.")
        try:
            yield file if isinstance(file, Path) else BytesIO(file)
        except Image.DecompressionBombError:
            raise BadInput(
                f"{subject} has more than the {limits.PIXELS // 10**6} million pixels that a picture may "
                "have. Scale it down, or remove it."
            ) from None


def _deep_samples(file: Path | BytesIO) -> Array | None:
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


def _raw_mode(tile: Tile) -> str:
    """Pillow's name for how the file stores a pixel, as in RGB;16B."""
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _byte_order(tile: Tile) -> str | None:
    channels, _, order = _raw_mode(tile).replace("16N", NATIVE_ORDER).partition(";")
    return order if channels in ("RGB", "RGBA", "RGBX") and order in OTHER_ORDER else None


def _in_other_order(tile: Tile) -> Tile:
    swapped = f"{_raw_mode(tile).partition(';')[0]};{OTHER_ORDER[str(_byte_order(tile))]}"
    return tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
