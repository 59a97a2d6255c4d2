"""What a saved file needs of ONNX Runtime, and whether its target has that, read from the file alone."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxship.core.graph_editing import ATTENTION_BIAS, CONTRIB, input_at
from onnxship.core.graph_files import amend, files_of, sidecar_of
from onnxship.runtimes import versions
from onnxship.runtimes.target import Target


def misfit(path: Path, target: Target, max_size: float | None = None) -> str | None:
    """Why the file cannot go to the target, if there is a reason."""
    megabytes = sum(file.stat().st_size for file in files_of(path)) / 1e6
    if max_size and megabytes > max_size:
        return f"it has {megabytes:.4g} MB, and --max-size is {max_size:g}"
    if target.single_file and sidecar_of(path).exists():
        return f"it does not fit into one file of 2 GB, which --target {target.name} needs"
    return next(_problems(ir.load(path), target), None) if target.oldest_runtime else None


def oldest_release(path: Path) -> int:
    """The first release that has all that the file uses. An unknown operator needs the installed one."""
    model = ir.load(path)
    loading = (
        release
        for release, formats in versions.FORMATS.items()
        if model.ir_version <= formats.ir_version and model.opset_imports[""] <= formats.opset
    )
    installed = versions.installed_release()
    return max([next(loading, installed), *(release or installed for _, release in _needs(model))])


def is_silently_wrong(path: Path) -> bool:
    """Whether some release is known to load the file, and then to give wrong answers."""
    model = ir.load(path)
    loads_there = model.ir_version < versions.FORMATS[versions.SHARED_BIAS].ir_version
    return loads_there and any(map(_shares_its_bias, model.graph.all_nodes()))


def require_release(path: Path, release: int) -> None:
    """Give the file the newest IR version that `release` reads, so that older ones refuse to load it."""
    amend(path, onnx.ModelProto(ir_version=versions.FORMATS[release].ir_version))


def _problems(model: ir.Model, target: Target) -> Iterator[str]:
    runtime, formats = f"ONNX Runtime {target.oldest_runtime}", target.formats
    for feature, release in _needs(model):
        if release is None or not target.has_release(release):
            yield f"it uses {feature}, which {runtime} lacks"
    if model.ir_version > formats.ir_version:
        yield f"it has IR version {model.ir_version}, and {runtime} stops at {formats.ir_version}"
    if model.opset_imports[""] > formats.opset:
        yield f"it has opset {model.opset_imports['']}, and {runtime} stops at {formats.opset}"
    for value in model.graph.inputs if target.fixed_shapes else ():
        if value.shape is None or not value.shape.is_static():
            yield f"its input {value.name} has the shape {value.shape}, and the target takes only fixed ones"


def _needs(model: ir.Model) -> Iterator[tuple[str, int | None]]:
    """What the model uses that some releases lack, with the first that has it, if that is known."""
    for node in model.graph.all_nodes():
        if node.domain == versions.EXTENSIONS:
            continue
        if node.domain:
            release = versions.OWN_OPERATORS.get(node.op_type) if node.domain == CONTRIB else None
            if node.op_type == "MatMulNBits" and node.attributes.get_int("bits") == 8:
                release = versions.EIGHT_BIT_BLOCKS
            if _shares_its_bias(node):
                release = versions.SHARED_BIAS
            yield f"{node.domain}.{node.op_type}", release
            continue
        data = node.inputs[1:] if node.op_type == "Where" else node.inputs[:1]
        for dtype in (value.dtype.numpy().name for value in data if value is not None and value.dtype):
            if release := versions.LATE_KERNELS.get((node.op_type, dtype)):
                yield f"{node.op_type} on {dtype}", release


def _shares_its_bias(node: ir.Node) -> bool:
    """Whether it is fused attention with a bias that is not known to have a copy for each head."""
    if node.op_type != "MultiHeadAttention":
        return False
    bias, heads = input_at(node, ATTENTION_BIAS), node.attributes.get_int("num_heads")
    return bias is not None and (bias.shape is None or bias.shape[1:2] != (heads,))
