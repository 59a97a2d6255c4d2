"""Pillow's resize in standard operators, pixel for pixel.

ONNX's own Resize smooths a picture only from opset 18 on, and then rounds otherwise. Pillow (in its
libImaging/Resample.c) takes one axis after the other, with fixed-point weights, and rounds after each.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from PIL import Image
from PIL.Image import Resampling

from onnxship.wrap.graph import INT32, INT64, UINT8, Nodes

ONE = 1 << 22
SWAPPED = [1, 0, 2]
Pair = tuple[ir.Value, ir.Value] | tuple[int, int]


def _triangle(nodes: Nodes, x: ir.Value) -> ir.Value:
    return nodes.Max(nodes.Sub(1.0, x), 0.0)


def _cubic(nodes: Nodes, x: ir.Value) -> ir.Value:
    """Keys' kernel with a = -0.5."""
    near = nodes.Add(nodes.Mul(nodes.Mul(nodes.Sub(nodes.Mul(1.5, x), 2.5), x), x), 1.0)
    far = nodes.Mul(nodes.Sub(nodes.Mul(nodes.Add(nodes.Mul(nodes.Sub(x, 5.0), x), 8.0), x), 4.0), -0.5)
    return nodes.Where(nodes.Less(x, 1.0), near, nodes.Where(nodes.Less(x, 2.0), far, 0.0))


FILTERS: dict[int, tuple[float, Callable[[Nodes, ir.Value], ir.Value]]] = {
    Resampling.BILINEAR: (1.0, _triangle),
    Resampling.BICUBIC: (2.0, _cubic),
}
"""How far each reaches, and its weight at a distance."""


def resized(nodes: Nodes, pixels: ir.Value, size: Pair, crop: Pair, resample: int) -> ir.Value:
    """`pixels` as [height, width, channel], at this height and width. Only the centre `crop` is computed."""
    lost_rows, lost_columns = (nodes.Sub(nodes.length(pixels, axis), size[axis]) for axis in (0, 1))
    is_tall = nodes.Greater(lost_rows, nodes.Max(nodes.Mul(lost_columns, 2), 0))
    height_first = nodes.And(is_tall, _pillow_may_start_with_the_height())

    def along(pixels: ir.Value, is_height: ir.Value) -> ir.Value:
        length, kept = (nodes.Where(is_height, *pair) for pair in (size, crop))
        return _resampled(nodes, pixels, length, _centred(nodes, length, kept), resample)

    width_first = nodes.Not(height_first)
    pixels = along(_swapped_if(nodes, width_first, pixels), height_first)
    pixels = along(nodes.Transpose(pixels, perm=SWAPPED), width_first)
    return _swapped_if(nodes, height_first, pixels)


def _pillow_may_start_with_the_height() -> bool:
    """Version 13 does, if that shrinks by more than twice as many pixels as the width. Older ones do not."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 20), np.uint8))
    return noise.resize((19, 10)) == noise.resize((20, 10)).resize((19, 10))


def _centred(nodes: Nodes, size: ir.Value, kept: ir.Value) -> ir.Value:
    """The places that a centre crop keeps. Its start is rounded down, and may be negative."""
    spare = nodes.Sub(size, kept)
    start = nodes.Div(nodes.Sub(spare, nodes.Mod(spare, 2)), 2)
    return nodes.Range(start, nodes.Add(start, kept), 1)


def _swapped_if(nodes: Nodes, condition: ir.Value, pixels: ir.Value) -> ir.Value:
    swapping, keeping = (Nodes(ir.Graph([], [], nodes=[], name=name)) for name in ("swapping", "keeping"))
    swapping.output("swapped", swapping.Transpose(pixels, perm=SWAPPED), UINT8, [None] * 3)
    keeping.output("kept", pixels, UINT8, [None] * 3)
    return nodes.If(condition, then_branch=swapping.as_subgraph(), else_branch=keeping.as_subgraph())


def _resampled(nodes: Nodes, pixels: ir.Value, size: ir.Value, places: ir.Value, resample: int) -> ir.Value:
    """The first of three axes resized to `size`, at these `places` only. A place outside it is black."""
    (radius, weight_at), length = FILTERS[resample], nodes.length(pixels)
    scale = nodes.Div(nodes.to_double(length), nodes.to_double(size))
    stretch = nodes.Max(scale, 1.0)
    reach = nodes.Mul(stretch, radius)
    centres = nodes.Mul(nodes.Add(nodes.to_double(places), 0.5), scale)
    first = nodes.Max(nodes.to_int(nodes.Add(nodes.Sub(centres, reach), 0.5)), 0)
    taps = nodes.Range(0, nodes.Add(nodes.to_int(nodes.Mul(reach, 2.0)), 1), 1)
    sources = nodes.Add(nodes.Unsqueeze(taps, [1]), first)  # [tap, place]

    gaps = nodes.Abs(nodes.Add(nodes.Sub(nodes.to_double(sources), centres), 0.5))
    weights = weight_at(nodes, nodes.Mul(gaps, nodes.Div(1.0, stretch)))
    weights = nodes.Where(nodes.Less(sources, length), weights, 0.0)
    weights = nodes.Div(weights, nodes.ReduceSum(weights, [0]))
    weights = nodes.Where(nodes.And(nodes.Greater(places, -1), nodes.Less(places, size)), weights, 0.0)
    halves = nodes.Where(nodes.Less(weights, 0.0), -0.5, 0.5)
    fixed = nodes.Cast(nodes.Add(nodes.Mul(weights, float(ONE)), halves), to=INT32)

    shape = nodes.listed(nodes.length(places), nodes.length(pixels, 1), nodes.length(pixels, 2))
    sums = nodes.Scan(
        nodes.Expand(np.int32(ONE // 2), shape),
        nodes.Min(sources, nodes.Sub(length, 1)),
        nodes.Unsqueeze(fixed, [2, 3]),
        body=_adding_one_tap(pixels),
        num_scan_inputs=2,
    )
    within = nodes.Clip(sums, np.int32(0), np.int32(255 * ONE))
    return nodes.Cast(nodes.Div(within, np.int32(ONE)), to=UINT8)


def _adding_one_tap(pixels: ir.Value) -> ir.Graph:
    """All taps at once would take some fifty times the picture's memory."""
    body = Nodes(ir.Graph([], [], nodes=[], name="tap"))
    sums = body.input("sums", INT32, [None] * 3)
    sources, weights = body.input("sources", INT64, [None]), body.input("weights", INT32, [None, 1, 1])
    lines = body.Cast(body.Gather(pixels, sources), to=INT32)
    body.output("new_sums", body.Add(sums, body.Mul(lines, weights)), INT32, [None] * 3)
    return body.as_subgraph()
