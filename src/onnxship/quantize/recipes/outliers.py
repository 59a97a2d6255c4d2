"""Keeping the outlier directions of a tied head's input in floats.

A head that is also the embedding table can use neither SmoothQuant nor GPTQ, since the lookups read the same
integers. But most of its input lies along a few directions, which multiply every rounding error. Those get a
thin float product of their own, and the integers see only the rest.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, append_to
from onnxship.core.tensors import Array
from onnxship.quantize.recipes.layers import Layer

MOST_DIRECTIONS, FEATURES_PER_DIRECTION = 16, 32
LEAST_ENERGY = 0.3


@dataclass(frozen=True)
class Outliers:
    directions: Array
    """[input features, directions], orthonormal."""
    weights: ir.TensorProtocol
    """[directions, output features], in fp16."""


def outlier_directions(inputs: Array) -> Array | None:
    """The main directions of `inputs`. None if they hold too little of the energy to be worth a product."""
    count = min(MOST_DIRECTIONS, inputs.shape[1] // FEATURES_PER_DIRECTION)
    energies, directions = np.linalg.eigh(inputs.T.astype(float) @ inputs)
    if energies[::-1][:count].sum() <= LEAST_ENERGY * energies.sum():
        return None
    return np.ascontiguousarray(directions[:, -count:], np.float32)


def split_off(layer: Layer, outliers: Outliers) -> None:
    """Take the outlier directions out of the layer's input, and add their float product to its output."""
    writer, end = Writer(layer.node), layer.end
    along = writer.MatMul(layer.input, outliers.directions)
    rest = writer.Sub(layer.input, writer.MatMul(along, np.ascontiguousarray(outliers.directions.T)))
    layer.node.replace_input_with(0, rest)
    exact = writer.MatMul(along, writer.to_float(outliers.weights))
    append_to(end, "Add", exact)
