"""Keeping the loudest directions of a tied head's input in floats.

A head that is also the embedding table cannot be smoothed or compensated, since the lookups read the same
integers. But most of its input lies along a few directions, which multiply every rounding error. Those get a
thin float product of their own, and the integers see only the rest.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, append_to
from onnxship.core.tensors import Array
from onnxship.quantize.recipes.layers import Layer

MOST_DIRECTIONS, FEATURES_A_DIRECTION = 16, 32
LEAST_ENERGY = 0.3


@dataclass(frozen=True)
class Outliers:
    directions: Array
    """[input features, directions], orthonormal."""
    weights: ir.TensorProtocol
    """[directions, output features], in fp16."""


def outlier_directions(inputs: Array) -> Array | None:
    """None if the inputs are spread so evenly that it would not pay."""
    count = min(MOST_DIRECTIONS, inputs.shape[1] // FEATURES_A_DIRECTION)
    energies, directions = np.linalg.eigh(inputs.T.astype(float) @ inputs)
    if energies[::-1][:count].sum() <= LEAST_ENERGY * energies.sum():
        return None
    return np.ascontiguousarray(directions[:, -count:], np.float32)


def split_off(layer: Layer, outliers: Outliers) -> None:
    """The layer is left with the quiet part of its input, and the loud part's product is added after it."""
    writer, end = Writer(layer.node), layer.end
    along = writer.MatMul(layer.input, outliers.directions)
    quiet = writer.Sub(layer.input, writer.MatMul(along, np.ascontiguousarray(outliers.directions.T)))
    layer.node.replace_input_with(0, quiet)
    exact = writer.MatMul(along, writer.to_float(outliers.weights))
    append_to(end, "Add", exact)
