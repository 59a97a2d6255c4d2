"""From a picture's pixels: resizing, cropping and normalising as an image processor's Pillow backend does."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from PIL.Image import Resampling

from onnxship.core.tensors import Array
from onnxship.data import builtin
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.picture import pixels_of
from onnxship.wrap.front import Front, Trial
from onnxship.wrap.graph import UINT8, Nodes, Values
from onnxship.wrap.resampling import FILTERS, resized

IMAGE = "image"
TRIED_SIZES = ((500, 375), (333, 501), (224, 224), (1601, 397), (61, 290), (7, 5))
SQUASHED_FROM = 384
"""With a `crop_pct` and no crop of its own, a processor squashes a picture to a square from this size on."""
LUMA = (19595, 38470, 7471)
"""Pillow's weights for grey, in 16 bits."""


class PictureFront(Front):
    input = IMAGE

    def __init__(self, task: HubTask) -> None:
        super().__init__(task, task.reader.processor)
        own = self._own = self.processor.to_dict()
        if "do_resize" not in own:
            raise self.unfit("its settings do not tell how it resizes")
        self._size, self._crop = _sizes(own)
        self._filter = own.get("resample", Resampling.BILINEAR) if self._size else Resampling.BILINEAR
        if self._filter not in FILTERS:
            raise self.unfit(f"it resizes with the filter {Resampling(self._filter).name}")
        if self._size and not ("height" in self._size or "shortest_edge" in self._size):
            raise self.unfit(f"it resizes to a {' and a '.join(self._size)}")
        self._is_grey = task.head.config.get("num_channels") == 1

    def write(self, nodes: Nodes) -> Values:
        pixels = nodes.input(IMAGE, UINT8, ["height", "width", 3])
        sizes = self._resized(nodes, nodes.length(pixels), nodes.length(pixels, 1))
        if self._is_grey:
            luma = nodes.ReduceSum(nodes.Mul(nodes.to_int(pixels), LUMA), [2])
            pixels = nodes.Cast(nodes.Div(nodes.Add(luma, 1 << 15), 1 << 16), to=UINT8)
        pixels = resized(nodes, pixels, sizes, self._crop or sizes, self._filter)
        mask = nodes.ones(nodes.listed(1, nodes.length(pixels), nodes.length(pixels, 1)))
        planes = nodes.Transpose(self._normalised(nodes, pixels), perm=[2, 0, 1])
        if self._own.get("do_flip_channel_order"):
            planes = nodes.Gather(planes, [2, 1, 0])
        return {"pixel_values": nodes.Unsqueeze(planes, [0]), "pixel_mask": mask}

    def trials(self) -> Iterator[Trial]:
        for seed, size in enumerate(TRIED_SIZES):
            sample = Sample(builtin.picture(seed).resize(size), "a picture of {} x {} pixels".format(*size))
            yield Trial(sample.where, np.asarray(sample.input), self.task.reader.encode([sample]).tensors)

    def calls(self, sample: Sample[Any]) -> list[Array]:
        return [np.asarray(pixels_of(sample))]

    def _resized(self, nodes: Nodes, height: ir.Value, width: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The new height and width, rounded as transformers' `get_size_with_aspect_ratio` rounds them."""
        if not self._size:
            return height, width
        if "height" in self._size:
            return nodes.constant(self._size["height"]), nodes.constant(self._size["width"])
        short, long = nodes.to_double(nodes.Min(height, width)), nodes.to_double(nodes.Max(height, width))
        edge = nodes.constant(float(self._size["shortest_edge"]))
        if most := float(self._size.get("longest_edge", 0)):
            is_too_long = nodes.Greater(nodes.Mul(nodes.Div(long, short), edge), most)
            edge = nodes.Where(is_too_long, nodes.Div(nodes.Mul(most, short), long), edge)
        rounded = nodes.Round(edge)
        other = nodes.Where(
            nodes.Equal(nodes.to_int(rounded), nodes.to_int(short)),
            long,
            nodes.Div(nodes.Mul(edge, long), short),
        )
        new_short, new_long, is_upright = (
            nodes.to_int(rounded),
            nodes.to_int(other),
            nodes.Less(width, height),
        )
        return nodes.Where(is_upright, new_long, new_short), nodes.Where(is_upright, new_short, new_long)

    def _normalised(self, nodes: Nodes, pixels: ir.Value) -> ir.Value:
        """Each of the 256 levels is looked up, which rounds just as the processor does."""
        own, channels = self._own, 1 if self._is_grey else 3
        levels = np.arange(256.0)[:, None].repeat(channels, axis=1)
        table = (levels * (own["rescale_factor"] if own.get("do_rescale") else 1)).astype(np.float32)
        if own.get("do_normalize"):
            table = (table - np.float32(own["image_mean"])) / np.float32(own["image_std"])
        return nodes.Gather(table.T.ravel(), nodes.Add(nodes.to_int(pixels), 256 * np.arange(channels)))


def _sizes(own: dict[str, Any]) -> tuple[dict[str, int], tuple[int, int] | None]:
    """What a picture is resized to, and the height and width that are then cut from its middle."""
    size = {name: it for name, it in dict(own["size"]).items() if it} if own["do_resize"] else {}
    cropping = dict(own["crop_size"]) if own.get("do_center_crop") else None
    crop = (cropping["height"], cropping["width"]) if cropping else None
    if not ((share := own.get("crop_pct")) and (edge := size.get("shortest_edge"))):
        return size, crop
    if not crop and edge >= SQUASHED_FROM:
        return {"height": edge, "width": edge}, None
    return {"shortest_edge": int(edge / share)}, crop or (edge, edge)
