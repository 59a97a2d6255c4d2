"""Refusing weights that are damaged, or quantized already, and what else can be learnt without torch."""

import re
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from onnxship.checkpoint.origin import Origin
from onnxship.core.errors import BadInput, first_line
from onnxship.core.model_files import matching, model_files, read_json, weight_files

SHARD = re.compile(r"-\d+-of-\d+\.")
USE_FLOAT = "Give the float checkpoint that it was made from."


@dataclass(frozen=True)
class StoredTensor:
    name: str
    dtype: str
    shape: list[int]
    path: Path

    def is_finite(self) -> bool:
        if self.dtype not in ("F32", "F16", "BF16"):
            return True
        if self.dtype == "BF16":
            import ml_dtypes  # noqa: F401  It teaches numpy bfloat16, and takes over half a second.
        with safe_open(self.path, framework="numpy") as file:
            return bool(np.isfinite(file.get_tensor(self.name)).all())


def check_whole(folder: Path, names: Collection[str]) -> None:
    """Refuse weight files that are cut off or missing."""
    # transformers writes the index last.
    shards = [name for name in names if SHARD.search(name)]
    if shards and len(shards) == len(names) and not any(folder.glob("*.index.json")):
        raise BadInput(
            f"{folder} has shards such as {shards[0]}, and no index of them. "
            "Wait until the checkpoint is fully written, or copy it again."
        )
    for path in (folder / name for name in names):
        if path.name.endswith(".index.json"):
            absent = sorted(set(read_json(path).get("weight_map", {}).values()) - set(names))
            if absent:
                raise BadInput(
                    f"{path} lists {', '.join(absent)}, which is missing. "
                    "Wait until all shards are written, or copy them again."
                )
        elif problem := _damage(path):
            raise BadInput(
                f"{path} is cut off or damaged ({problem}). Wait until it is fully written, or copy it again."
            )


def intact_tensors(folder: Path, names: Collection[str]) -> dict[str, StoredTensor]:
    """For a first look. Whether a damaged shard matters is decided later: a part may not need it."""
    intact = [name for name in names if not _damage(folder / name)]
    return {tensor.name: tensor for tensor in stored_tensors(folder, intact)}


def stored_tensors(folder: Path, names: Collection[str]) -> list[StoredTensor]:
    """The tensors of the safetensors files among `names`."""
    tensors = []
    for path in (folder / name for name in names if name.endswith(".safetensors")):
        with safe_open(path, framework="numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            tensors += [
                StoredTensor(name, it.get_dtype(), it.get_shape(), path) for name, it in slices.items()
            ]
    return tensors


def _damage(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"version http"):
        return "it is a Git LFS pointer; run git lfs pull"
    if not start.strip(b"\0"):
        return "it is empty"
    if path.suffix != ".safetensors":
        return "the archive has no end" if start.startswith(b"PK") and not zipfile.is_zipfile(path) else None
    try:
        with safe_open(path, framework="numpy"):
            return None
    except SafetensorError as error:
        return first_line(error)


def refuse_quantized(origin: Origin, fix: str = USE_FLOAT) -> None:
    """Such a checkpoint has no float model to hold a release to."""
    names = [origin.named] if origin.named else origin.files
    for kind in ("GGUF", "ONNX"):
        if matching(names, [f"*.{kind.lower()}"]) and not model_files(names):
            if kind == "ONNX" and fix == USE_FLOAT:
                fix += " If that is gone, give the path of its fp32 file."
            raise BadInput(f"{origin} holds a model in {kind} format, and no PyTorch weights. {fix}")
    if origin.named and origin.named not in model_files(origin.files):
        return
    if method := _declared_method(origin):
        raise _already_quantized(origin, method, fix)
    if origin.folder:
        refuse_low_precision(origin, intact_tensors(origin.folder, weight_files(origin.files)), fix)


def refuse_low_precision(origin: Origin, weights: Mapping[str, object], fix: str = USE_FLOAT) -> None:
    """`weights` may have their `dtype` as safetensors spells it, or as torch does."""
    for name, value in weights.items():
        if "_packed_params" in name:
            raise _already_quantized(origin, "PyTorch's own quantization", fix)
        dtype = str(getattr(value, "dtype", "")).removeprefix("torch.")
        is_low = dtype.lower().startswith(("i", "u", "q", "f8", "f4", "float8", "float4"))
        if is_low and name.endswith(("weight", "weight_packed")):
            raise _already_quantized(origin, f"{name} is {dtype}", fix)


def _already_quantized(origin: Origin, method: str, fix: str) -> BadInput:
    return BadInput(
        f"{origin} is already quantized ({method}), and onnxship starts from float weights. {fix}"
    )


def _declared_method(origin: Origin) -> str | None:
    config = origin.read_json("config.json")
    if isinstance(declared := config.get("quantization_config") or config.get("compression_config"), dict):
        is_bitsandbytes = declared.get("load_in_8bit") or declared.get("load_in_4bit")
        return declared.get("quant_method") or ("bitsandbytes" if is_bitsandbytes else "see its config.json")
    if isinstance(config.get("quantization"), dict) and "bits" in config["quantization"]:
        return "MLX"
    return "gptq" if "quantize_config.json" in origin.files else None
