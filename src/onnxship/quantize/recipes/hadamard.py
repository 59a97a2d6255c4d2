"""A Hadamard rotation of a layer's input, as in QuaRot (Ashkboos et al., 2024): x W = (x H) (H W).

SmoothQuant helps where the same channels are always large. After a gate or a GELU, each token has large
values in channels of its own. The rotation spreads each of them over a group of channels.
"""

from functools import reduce

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer
from onnxship.core.tensors import Array

GROUP = 32
# Symmetric and orthonormal, so it is its own inverse.
HADAMARD = (reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5) / np.sqrt(GROUP)).astype(np.float32)
# The rotation costs a small float product, so it must shrink a typical token's peak to this share.
WORTHWHILE = 0.7
MOST_TOKENS = 512


def rotate(rows: Array) -> Array:
    return (rows.reshape(-1, GROUP) @ HADAMARD).reshape(rows.shape)


def is_worth_rotating(inputs: Array) -> bool:
    if inputs.shape[1] % GROUP:
        return False
    some = inputs[:: len(inputs) // MOST_TOKENS + 1]
    before, after = (np.median(np.abs(tokens).max(axis=1)) for tokens in (some, rotate(some)))
    return bool(after < WORTHWHILE * before)


def write_rotation(writer: Writer, given: ir.Value) -> ir.Value:
    return writer.Reshape(writer.MatMul(writer.Reshape(given, [-1, GROUP]), HADAMARD), writer.Shape(given))
