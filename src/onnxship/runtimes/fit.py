"""Checking a saved file against its target. This holds even where the oldest runtime cannot be run."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from onnxship.core.graph_files import files_of, sidecar_of
from onnxship.core.tensors import is_encoder_cache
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


def _problems(model: ir.Model, target: Target) -> Iterator[str]:
    runtime, formats = f"ONNX Runtime {target.oldest_runtime}", versions.formats_of(target)
    if model.ir_version > formats.ir_version:
        yield f"it has IR version {model.ir_version}, and {runtime} stops at {formats.ir_version}"
    if model.opset_imports[""] > formats.opset:
        yield f"it has opset {model.opset_imports['']}, and {runtime} stops at {formats.opset}"
    for value in model.graph.inputs if target.fixed_shapes else ():
        if value.shape is None or not value.shape.is_static():
            yield f"its input {value.name} has the shape {value.shape}, and the target takes only fixed ones"
    caches_encoder = any(is_encoder_cache(value.name) for value in model.graph.inputs)
    if caches_encoder and not target.has_release(versions.EMPTY_PRODUCTS):
        yield f"it multiplies empty tensors, which needs ONNX Runtime 1.{versions.EMPTY_PRODUCTS}"
    for node in model.graph.all_nodes():
        if node.domain:
            release = versions.OWN_OPERATORS.get(node.op_type) if node.domain == "com.microsoft" else None
            if node.op_type == "MatMulNBits" and node.attributes.get_int("bits") == 8:
                release = versions.EIGHT_BIT_BLOCKS
            if node.op_type == "MultiHeadAttention" and _shares_its_bias(node):
                release = versions.SHARED_BIAS
            if release is None or not target.has_release(release):
                yield f"it uses {node.domain}.{node.op_type}, which {runtime} lacks"
            continue
        data = node.inputs[1:] if node.op_type == "Where" else node.inputs[:1]
        for dtype in (value.dtype.numpy().name for value in data if value is not None and value.dtype):
            if not target.has_release(versions.LATE_KERNELS.get((node.op_type, dtype), 0)):
                yield f"it uses {node.op_type} on {dtype}, which {runtime} lacks"


def _shares_its_bias(attention: ir.Node) -> bool:
    """Whether it has a bias, its sixth input, that is not known to have a copy for each head."""
    heads = attention.attributes.get_int("num_heads")
    biases = (bias for bias in attention.inputs[5:6] if bias is not None)
    return any(bias.shape is None or bias.shape[1:2] != (heads,) for bias in biases)
