"""Reading and writing ONNX files, ours and other tools', with or without a sidecar for the weights."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxship.core.errors import BadInput
from onnxship.core.manifest import Tensor

# Protobuf stops at 2 GiB; the rest is room for the graph itself.
LARGEST_INLINE = 2_100_000_000
# Below this share of the weights' bytes, narrow numbers are indices or masks.
LEAST_SHARE = 0.02


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{path.name}_data")


def files_of(path: Path) -> list[Path]:
    return [file for file in (path, sidecar_of(path)) if file.exists()]


def is_large(path: Path) -> bool:
    """Whether its weights would not fit inside it. A copy of those in memory is worth avoiding."""
    return sum(file.stat().st_size for file in files_of(path)) > LARGEST_INLINE


def external_files(path: Path) -> list[str]:
    """The files that hold the graph's weights, as the graph names them."""
    tensors = (value.const_value for value in ir.load(path).graph.initializers.values())
    return sorted({str(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)})


def bytes_of(value: ir.Value) -> int:
    return 0 if value.const_value is None else value.const_value.nbytes


def weight_bytes(model: ir.Model) -> int:
    return sum(map(bytes_of, model.graph.initializers.values()))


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
    nodes = list(model.graph.all_nodes())
    tensors = [it.const_value for graph in model.graphs() for it in graph.initializers.values()]
    tensors += [node.attributes.get_tensor("value") for node in nodes if node.op_type == "Constant"]
    sizes: Counter[int] = Counter()
    for tensor in tensors:
        if tensor is not None and tensor.dtype not in (ir.DataType.BOOL, ir.DataType.STRING):
            sizes[tensor.dtype.bitwidth] += tensor.nbytes
    widths = {width for width, size in sizes.items() if size > LEAST_SHARE * sizes.total()}
    packed = (node for node in nodes if node.op_type in ("MatMulNBits", "MatMulBnb4"))
    if 4 in widths or any(node.attributes.get_int("bits", 4) < 8 for node in packed):
        return "q4"
    return "int8" if 8 in widths else "fp16" if 16 in widths else "fp32"


def save_graph(model: ir.Model, path: Path, *, sidecar: bool = False) -> None:
    """Weights go inside the file unless they do not fit. Between steps, a sidecar is quicker."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sidecar_of(path).unlink(missing_ok=True)
    # The oldest format that has the opset, so that the oldest runtimes can load it.
    opset = onnx.helper.make_opsetid("", model.opset_imports[""])
    model.ir_version = onnx.helper.find_min_ir_version_for([opset])
    if sidecar or weight_bytes(model) > LARGEST_INLINE:
        ir.save(model, path, external_data=sidecar_of(path).name, size_threshold_bytes=1024)
    else:
        _save_inline(model, path)


def amend(path: Path, fields: onnx.ModelProto) -> None:
    """Set these fields without reading the weights: protobuf merges a message appended to a file into it."""
    with path.open("ab") as file:
        file.write(fields.SerializeToString())


def append_metadata(path: Path, metadata: Mapping[str, str]) -> None:
    amend(path, onnx.ModelProto(metadata_props=[{"key": key, "value": it} for key, it in metadata.items()]))


def describe_tensor(value: ir.Value) -> Tensor:
    shape = [size if isinstance(size, int) else str(size.value) for size in value.shape or ()]
    return Tensor(name=str(value.name), dtype=value.dtype.numpy().name if value.dtype else "", shape=shape)


def _save_inline(model: ir.Model, path: Path) -> None:
    """Stream the weights into the file, one by one.

    `onnx.save` and `ir.save` serialize the whole model in memory, which takes three to four times its size.
    """
    graph = model.graph
    weights = {
        value: tensor
        for value in graph.initializers.values()
        if (tensor := value.const_value) is not None and tensor.dtype != ir.DataType.STRING
    }
    for value in weights:
        del graph.initializers[str(value.name)]
    try:
        shell = ir.to_proto(model)
    finally:
        for value in weights:
            graph.register_initializer(value)
    nodes = shell.graph.SerializeToString()
    shell.ClearField("graph")

    heads = []
    for value, tensor in weights.items():
        facts = onnx.TensorProto(name=value.name, dims=tensor.shape.numpy(), data_type=tensor.dtype.value)
        head = facts.SerializeToString() + _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, tensor.nbytes)
        heads.append(_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + tensor.nbytes) + head)
    size = len(nodes) + sum(map(len, heads)) + sum(tensor.nbytes for tensor in weights.values())
    with path.open("wb") as file:
        file.write(shell.SerializeToString() + _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, size) + nodes)
        for head, tensor in zip(heads, weights.values(), strict=True):
            file.write(head)
            if isinstance(tensor, ir.ExternalTensor):
                tensor.tofile(file)  # `tobytes` would leave the weight mapped in memory.
            else:
                file.write(tensor.tobytes())


def _field(number: int, length: int) -> bytes:
    """What protobuf puts before `length` bytes of content: the field's tag, and the length as a varint."""
    septets = [length >> shift & 0x7F for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(septet | 0x80 for septet in septets[:-1]), septets[-1]])
