"""Answers with a value for each pixel: depths, classes, masks, and a picture."""

from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError
from onnxship.predict.labels import WithLabels
from onnxship.predict.picture import PictureModel, open_picture
from onnxship.predict.tensors import Array, Tensors

CUBIC = -0.75
"""The parameter of Keys' kernel, as PyTorch has it."""


def resized(values: Array, size: tuple[int, int], *, cubic: bool = False) -> Array:
    """The last two axes at this width and height, as by PyTorch's `interpolate`. Pillow's filters differ."""
    for axis, length in ((-1, size[0]), (-2, size[1])):
        known = values.shape[axis]
        places = (np.arange(length) + 0.5) * known / length - 0.5
        total: Array = np.zeros((), np.float32)
        for step in (-1, 0, 1, 2) if cubic else (0, 1):
            neighbours = np.floor(places).astype(int) + step
            weights = _kernel(np.abs(places - neighbours), cubic).astype(np.float32)
            taken = values.take(neighbours.clip(0, known - 1), axis=axis)
            total = total + taken * (weights if axis == -1 else weights[:, None])
        values = total
    return values


def _kernel(distance: Array, cubic: bool) -> Array:
    if not cubic:
        return 1 - distance
    near = ((CUBIC + 2) * distance - CUBIC - 3) * distance**2 + 1
    return np.where(distance <= 1, near, CUBIC * (((distance - 5) * distance + 8) * distance - 4))


class PixelModel(PictureModel):
    def predict(self, inputs: list[Any]) -> list[Any]:
        pictures = (open_picture(self, given) for given in inputs)
        return [self.answer(self.graph(self.pixels(it)), it.size) for it in pictures]

    def answer(self, outputs: Tensors, size: tuple[int, int]) -> Any:
        raise NotImplementedError


class DepthEstimator(PixelModel):
    """Takes a picture, and gives a depth for each of its pixels."""

    def answer(self, outputs: Tensors, size: tuple[int, int]) -> dict[str, Array]:
        return {"predicted_depth": resized(outputs["predicted_depth"][0], size, cubic=True)}


class Segmenter(WithLabels, PixelModel):
    """Takes a picture, and gives a mask of its pixels for each class that it shows."""

    def answer(self, outputs: Tensors, size: tuple[int, int]) -> list[dict[str, Any]]:
        best, classes = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.int32)
        for index, logits in enumerate(outputs["logits"][0]):  # All at once could take gigabytes.
            scores = resized(logits, size)
            classes[scores > best] = index
            best = np.maximum(best, scores)
        return [{"label": self.labels[index], "mask": classes == index} for index in np.unique(classes)]


class Upscaler(PixelModel):
    """Takes a picture, and gives the model's picture as uint8 pixels."""

    def answer(self, outputs: Tensors, size: tuple[int, int]) -> Array:
        scale = self.config.get("upscale", 1)
        pixels = outputs["reconstruction"][0, :, : size[1] * scale, : size[0] * scale]  # Less the padding.
        return (pixels.clip(0, 1) * 255).round().astype(np.uint8).transpose(1, 2, 0)


class MaskMaker(PictureModel):
    """Takes a picture and points on one object, and gives masks of it with their scores, the best first."""

    example_options: ClassVar[dict[str, Any]] = {"points": [[20, 10]]}

    def encode(self, given: Any, points: Any = ()) -> Tensors:
        if np.shape(points)[1:] != (2,):
            raise InputError("Give points on the object in the picture's pixels, as [[x, y], ...].")
        picture = open_picture(self, given)
        row = self.pixels(picture)
        places = np.array(points) * self._without_padding(row) / picture.size
        return row | {"input_points": places[None, None]}

    def predict(self, inputs: list[Any], *, points: Any) -> list[list[dict[str, Any]]]:
        answers = []
        for picture in (open_picture(self, given) for given in inputs):
            outputs = self.graph(row := self.encode(picture, points))
            (width, height), (*_, padded_height, padded_width) = (
                self._without_padding(row),
                row["pixel_values"].shape,
            )
            masks = resized(outputs["pred_masks"][0, 0], (padded_width, padded_height))[:, :height, :width]
            scores = outputs["iou_scores"][0, 0]
            best = np.argsort(-scores)
            answers.append(
                [{"score": float(scores[it]), "mask": resized(masks[it], picture.size) > 0} for it in best]
            )
        return answers

    def _without_padding(self, row: Tensors) -> tuple[int, int]:
        """The resized picture's width and height."""
        height, width = row.get("reshaped_input_sizes", np.array([row["pixel_values"].shape[2:]]))[0]
        return int(width), int(height)
