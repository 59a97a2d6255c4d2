"""Decoding audio and pictures into what a processor takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr
from PIL import Image, ImageOps

from onnxship.errors import BadInput, first_line
from onnxship.gate.cases import Array


def check_audio(path: Path, where: str) -> None:
    with _decoding(path, where, "WAV, FLAC, OGG or MP3"):
        if not soundfile.info(path).frames:
            raise ValueError("it holds no sound")


def read_audio(path: Path, where: str, *, rate: int, most_seconds: float) -> tuple[Array, bool]:
    """Mono float samples at `rate`, and whether the clip was cut."""
    with _decoding(path, where, "WAV, FLAC, OGG or MP3"), soundfile.SoundFile(path) as clip:
        most = int(most_seconds * clip.samplerate)
        mono = clip.read(most, dtype="float32", always_2d=True).mean(axis=1)
        if not np.isfinite(mono).all():
            raise ValueError("it holds NaN or infinite samples")
        return soxr.resample(
            mono, clip.samplerate, rate
        ) if clip.samplerate != rate else mono, clip.frames > most


def check_image(path: Path, where: str) -> None:
    with _decoding(path, where, "JPEG, PNG or WebP"), Image.open(path) as image:
        image.draft("RGB", (32, 32))
        image.load()


def read_image(path: Path, where: str) -> Image.Image:
    with _decoding(path, where, "JPEG, PNG or WebP"), Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


@contextmanager
def _decoding(path: Path, where: str, formats: str) -> Iterator[None]:
    if not path.is_file():
        raise BadInput(
            f"{where} names {path}, which does not exist. Paths start from the data file's folder."
        )
    try:
        yield
    except (OSError, ValueError, soundfile.SoundFileError, Image.DecompressionBombError) as error:
        raise BadInput(
            f"{where} names {path}, which cannot be read ({first_line(error)}). "
            f"Save it as {formats}, or remove the row."
        ) from None
