"""Pictures, through the checkpoint's image processor."""

from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from onnxship.predict.base import InputError, Predictor
from onnxship.predict.picture_files import Span, as_shown, decode_picture, from_pixels
from onnxship.predict.tensors import Tensors


def open_picture(model: Predictor, given: Any) -> Image.Image:
    """From a path, a file's bytes, a picture of Pillow's, or an array of uint8 pixels."""
    if isinstance(given, str | Path | bytes):
        # A dark picture must not turn bright, so it is scaled as the release's own rows were.
        spans = {int(bits): Span(*span) for bits, span in model.settings.get("spans", {}).items()}
        try:
            return decode_picture(BytesIO(given) if isinstance(given, bytes) else Path(given), spans)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"A picture cannot be read ({error}). Give a JPEG, PNG or WebP file.") from None
    picture = from_pixels(given) if isinstance(given, np.ndarray) and given.ndim > 1 else given
    if not isinstance(picture, Image.Image):
        raise InputError("Give a picture as a path, as a file's bytes, from Pillow, or as uint8 pixels.")
    if picture.mode.startswith(("I", "F")):
        raise InputError(
            "This picture has more than 8 bits. Give the path of its file, or scale it to uint8."
        )
    return as_shown(picture)


class PictureModel(Predictor):
    """Takes a picture, and gives the graph's outputs by name."""

    example: ClassVar[Any] = "photo.jpg"

    def prepare(self) -> None:
        super().prepare()
        # Pillow resizes otherwise than torchvision, and the answers must not depend on what is installed.
        self.processor = self.load("AutoImageProcessor", backend="pil")

    def encode(self, given: Any, *_: Any, **options: Any) -> Tensors:
        return self.pixels(open_picture(self, given))

    def pixels(self, picture: Image.Image, **options: Any) -> Tensors:
        picture = picture.convert("L") if self.config.get("num_channels") == 1 else picture
        kind = "pt" if "pretrained_cfg" in self.config else "np"  # timm gives only torch's tensors.
        return {
            name: np.asarray(it)
            for name, it in self.processor([picture], return_tensors=kind, **options).items()
        }


class PersonModel(PictureModel):
    """Takes a picture of one person, and gives a heatmap for each joint."""

    def encode(self, given: Any) -> Tensors:
        picture = open_picture(self, given)
        return self.pixels(picture, boxes=[[[0, 0, *picture.size]]])
