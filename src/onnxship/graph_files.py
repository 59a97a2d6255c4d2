"""Reading and writing ONNX files, with or without a sidecar for the weights."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir

from onnxship.manifest import Tensor

# Protobuf stops at 2 GiB; the rest is room for the graph itself.
LARGEST_INLINE = 2_100_000_000


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{path.name}_data")


def files_of(path: Path) -> list[Path]:
    return [file for file in (path, sidecar_of(path)) if file.exists()]


def weight_bytes(model: ir.Model) -> int:
    return sum(
        value.const_value.nbytes
        for value in model.graph.initializers.values()
        if value.const_value is not None
    )


def save_graph(model: ir.Model, path: Path, *, sidecar: bool = False) -> None:
    """Weights go inside the file unless they do not fit. Between steps, a sidecar is quicker."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sidecar_of(path).unlink(missing_ok=True)
    # The oldest format that has the opset, so that the oldest runtimes can load it.
    model.ir_version = onnx.helper.find_min_ir_version_for(
        [onnx.helper.make_opsetid("", model.opset_imports[""])]
    )
    if sidecar or weight_bytes(model) > LARGEST_INLINE:
        ir.save(model, path, external_data=sidecar_of(path).name, size_threshold_bytes=1024)
    else:
        ir.save(ir.external_data.load_to_model(model), path)


def describe_tensor(value: ir.Value) -> Tensor:
    shape = [size if isinstance(size, int) else str(size.value) for size in value.shape or ()]
    return Tensor(name=str(value.name), dtype=value.dtype.numpy().name if value.dtype else "", shape=shape)
