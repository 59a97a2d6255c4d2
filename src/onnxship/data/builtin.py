"""The samples that stand in when the user has no data. They carry no labels.

The sentences were written for this package, and the clips are some of them spoken by eSpeak NG.
"""

from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFilter

SAMPLES = Path(__file__).with_name("samples")
WHERE = "A built-in sample"
PICTURES = 48
SMALL = (96, 64)


def sentences() -> list[str]:
    return (SAMPLES / "sentences.txt").read_text(encoding="utf-8").splitlines()


def more_sentences() -> list[str]:
    return (SAMPLES / "more-sentences.txt").read_text(encoding="utf-8").splitlines()


def clips() -> list[Path]:
    return sorted(SAMPLES.glob("speech-*.ogg"))


@cache
def picture(seed: int) -> Image.Image:
    """Overlapping shapes with sizes on a power law, which gives the edge statistics of a photograph."""
    random = np.random.default_rng(seed)
    width, height = random.integers(200, 320, size=2).tolist()
    palette = random.integers(0, 256, size=(6, 3))
    image = Image.new("RGB", (width, height), tuple(palette[0].tolist()))
    draw = ImageDraw.Draw(image)
    for radius in sorted(3 / random.uniform(0.0005, 1, size=1500) ** 0.55, reverse=True):
        x, y = random.uniform(0, width), random.uniform(0, height)
        colour = (palette[random.integers(6)] * random.uniform(0.3, 1)).astype(int)
        shape = draw.ellipse if random.random() < 0.7 else draw.rectangle
        shape((x - radius, y - radius, x + radius, y + radius), fill=tuple(colour.tolist()))
    return image.filter(ImageFilter.GaussianBlur(0.7))


def small_picture(seed: int) -> bytes:
    """A file that is small enough for a test vector."""
    return _saved(picture(seed).resize(SMALL), "PNG")


def awkward_pictures() -> dict[str, bytes]:
    """Under the clear part lies white, so a library that drops the alpha sees what a viewer shows."""
    clear, exif = picture(1).resize(SMALL).convert("RGBA"), Image.Exif()
    clear.paste((255, 255, 255, 0), (0, 0, SMALL[0] // 3, SMALL[1]))
    exif[ExifTags.Base.Orientation] = 6
    return {
        "a picture with alpha": _saved(clear, "PNG"),
        "a picture with an EXIF rotation": _saved(picture(2).resize(SMALL), "JPEG", exif=exif),
    }


def speech(seconds: float, rate: int, *, stereo: bool = False) -> bytes:
    """A FLAC file. In stereo, each channel has other words."""
    import soundfile
    import soxr

    channels = []
    for path in clips()[: 2 if stereo else 1]:
        samples, own_rate = soundfile.read(path, dtype="float32")
        channels.append(np.resize(soxr.resample(samples, own_rate, rate), round(seconds * rate)))
    soundfile.write(file := BytesIO(), np.stack(channels, axis=1).clip(-1, 1), rate, format="FLAC")
    return file.getvalue()


def _saved(image: Image.Image, kind: str, **options: object) -> bytes:
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()
