"""What older releases of ONNX Runtime can load on a CPU. A release is named by its minor version."""

from typing import NamedTuple

from onnxship.core.store import library_versions


class Formats(NamedTuple):
    ir_version: int
    opset: int


FORMATS = {
    17: Formats(9, 20),
    18: Formats(10, 21),
    21: Formats(10, 22),
    23: Formats(11, 23),
    24: Formats(13, 23),
}
"""The newest IR version that a release reads, and the newest opset of those that we write."""
OWN_OPERATORS = {
    "FastGelu": 17,
    "GroupQueryAttention": 32,
    "MatMulIntegerToFloat": 17,
    "MatMulNBits": 17,
    "MultiHeadAttention": 20,
    "RotaryEmbedding": 20,
    "SkipSimplifiedLayerNormalization": 20,
}
"""The com.microsoft operators that we write, and the first release that takes them as we write them."""
EXTENSIONS = "ai.onnx.contrib"
"""The domain of onnxruntime-extensions, a library that every release can load."""
SHARED_BIAS = 23
"""Up to 1.21.0, MultiHeadAttention gives wrong answers for a batch whose heads share one bias, or mask.

A copy for each head would cost time. So such a file takes an IR version that those releases refuse to load,
and this is the first release that reads it.
"""
EIGHT_BIT_BLOCKS = 23

SMALL = ("int8", "uint8", "int16")
# From comparing `get_all_opkernel_def()` of 1.17 to 1.23 with 1.32's. What 1.23 lacks is put at 1.32.
LATE_KERNELS = {
    (operator, dtype): release
    for operators, dtypes, release in (
        ("Trilu", ("bool",), 19),
        ("ArgMax ReduceMean", ("int64",), 20),
        ("ArgMin", ("int64", "int8", "uint8"), 20),
        ("ReduceL1 ReduceL2 ReduceLogSum ReduceProd", ("float64",), 20),
        ("Add Div Equal Greater Less Mul Neg Sub", SMALL, 21),
        ("DepthToSpace", ("uint8",), 21),
        ("SplitToSequence", ("bool",), 23),
        ("ConvInteger DepthToSpace Where", ("int8",), 32),
        ("Max Min SpaceToDepth TopK", SMALL, 32),
        ("Cos", ("float64",), 32),
        ("DeformConv", ("float32", "float64"), 32),
        ("Trilu", ("int32",), 32),
    )
    for operator in operators.split()
    for dtype in dtypes
}


def installed_release() -> int:
    return int(library_versions()["onnxruntime"].split(".")[1])


def next_format(release: int) -> int | None:
    """The first release that reads a newer IR version than `release` does."""
    reads = max(formats.ir_version for first, formats in FORMATS.items() if first <= release)
    return next((first for first, formats in FORMATS.items() if formats.ir_version > reads), None)
