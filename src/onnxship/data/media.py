"""Decoding audio and pictures into what a processor takes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.hashing import hash_file
from onnxship.core.tensors import Array
from onnxship.data import limits
from onnxship.data.row import Row
from onnxship.predict.picture_files import Span, decode_picture, deep_samples, from_pixels
from onnxship.predict.sound_files import file_blocks, from_samples

File = Path | bytes
"""A media file's path, or its bytes if the data embeds the file."""
SOUNDS = "WAV, FLAC, OGG or MP3"
PICTURES = "JPEG, PNG or WebP"
FAILURES = (OSError, ValueError, SyntaxError, soundfile.SoundFileError)


@dataclass(frozen=True)
class DeepPicture:
    """A picture of more than 8 bits, with the span of its set. By its own, a dark one would turn bright."""

    file: File
    bits: int
    """In which a sample is stored."""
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
    if (mono := from_samples(samples)) is None:
        raise row.wrong("audio", "float or int16 samples, with one or two axes")
    file = BytesIO()
    # A float WAV would carry the time of writing, and so never hash the same.
    soundfile.write(file, mono, int(rate), format="AU", subtype="FLOAT")
    return file.getvalue()


def image_in(row: Row) -> File:
    pixels = row.required("image")
    if not isinstance(pixels, np.ndarray):
        return row.file("image")
    if (picture := from_pixels(pixels)) is None:
        raise BadInput(
            f"{row.where}: 'image' is a {pixels.dtype} array of shape {pixels.shape}. It must hold "
            "uint8 pixels as they are before any scaling, with 1, 3 or 4 channels."
        )
    file = BytesIO()
    picture.save(file, "TIFF")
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
        return np.concatenate(list(file_blocks(clip, rate, most))), clip.frames > most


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
        samples = deep_samples(stream)
    return None if samples is None else (8 * samples.itemsize, Span.of(samples))


def read_image(picture: File | DeepPicture, where: str) -> Image.Image:
    """In RGB, as a viewer shows it: upright, and on white where it is transparent."""
    file = picture.file if isinstance(picture, DeepPicture) else picture
    spans = {picture.bits: picture.span} if isinstance(picture, DeepPicture) else {}
    with _decoding(file, where, PICTURES) as stream:
        return decode_picture(stream, spans)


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
