"""ONNX files that another tool wrote."""

from collections import Counter
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxship.core.errors import BadInput

# Below this share of the weights' bytes, narrow numbers are indices or masks.
LEAST_SHARE = 0.02


def read_foreign(path: Path) -> ir.Model:
    if not path.is_file():
        raise BadInput(f"There is no file {path}. Give the path of an ONNX file.")
    try:
        model = ir.load(path, format="protobuf")
    except DecodeError:
        model = None
    if model is None or not model.graph.outputs:
        raise BadInput(f"{path} is no ONNX file, or is cut off. Copy it again; in a clone, run git lfs pull.")
    for tensor in (value.const_value for value in model.graph.initializers.values()):
        if isinstance(tensor, ir.ExternalTensor) and not Path(tensor.path).is_file():
            raise BadInput(
                f"{path} keeps its weights in {tensor.location}, which is missing. Put that beside it."
            )
    return model


def variant_of(model: ir.Model) -> str:
    """The variant whose budget the file is held to, told from its weights."""
    graphs = list(model.graphs())
    tensors = [it.const_value for graph in graphs for it in graph.initializers.values()]
    tensors += [
        it.attributes.get_tensor("value") for it in model.graph.all_nodes() if it.op_type == "Constant"
    ]
    sizes: Counter[int] = Counter()
    for tensor in (
        it for it in tensors if it is not None and it.dtype not in (ir.DataType.BOOL, ir.DataType.STRING)
    ):
        sizes[tensor.dtype.bitwidth] += tensor.nbytes
    widths = {width for width, size in sizes.items() if size > LEAST_SHARE * sizes.total()}
    packed = (it for it in model.graph.all_nodes() if it.op_type in ("MatMulNBits", "MatMulBnb4"))
    if 4 in widths or any(node.attributes.get_int("bits", 4) < 8 for node in packed):
        return "q4"
    return "int8" if 8 in widths else "fp16" if 16 in widths else "fp32"
