"""A small copy of a row's picture, for the list of changed answers."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL import Image

from onnxship.core.tensors import Tensors

SIDE = 160


def thumbnail(inputs: Tensors) -> str:
    """A JPEG in base64, or nothing for other inputs. Normalised pixels are stretched over 0 to 255."""
    pixels = inputs.get("pixel_values", inputs.get("source/pixel_values"))
    if pixels is None or pixels.ndim != 4 or pixels.shape[1] != 3:
        return ""
    stretched = np.interp(pixels[0], (pixels[0].min(), pixels[0].max()), (0, 255))
    picture = Image.fromarray(stretched.astype(np.uint8).transpose(1, 2, 0))
    picture.thumbnail((SIDE, SIDE))
    picture.save(file := BytesIO(), "JPEG")
    return b64encode(file.getvalue()).decode()
