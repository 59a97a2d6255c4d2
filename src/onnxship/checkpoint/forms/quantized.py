"""Checkpoints that are quantized already. There is no float model in them to hold a release to."""

from collections.abc import Iterable

from onnxship.checkpoint.origin import Origin
from onnxship.checkpoint.weights import intact_tensors
from onnxship.core.errors import BadInput
from onnxship.core.model_files import matching, model_files, weight_files

USE_FLOAT = "Give the float checkpoint that it was made from."


def refuse_quantized(origin: Origin, fix: str = USE_FLOAT) -> None:
    names = [origin.named] if origin.named else origin.files
    for suffix, kind in (("*.gguf", "GGUF"), ("*.onnx", "ONNX")):
        if matching(names, [suffix]) and not model_files(names):
            also = " If that is gone, give the path of its fp32 file." * (kind == "ONNX" and fix == USE_FLOAT)
            raise BadInput(f"{origin} holds a model in {kind} format, and no PyTorch weights. {fix}{also}")
    if origin.named and origin.named not in model_files(origin.files):
        return
    if method := _declared_method(origin):
        raise already_quantized(origin, method, fix)
    tensors = intact_tensors(origin.folder, weight_files(origin.files)) if origin.folder else []
    if method := low_precision((tensor.name, tensor.dtype) for tensor in tensors):
        raise already_quantized(origin, method, fix)


def low_precision(tensors: Iterable[tuple[str, str]]) -> str | None:
    """What shows quantization in `(name, dtype)` pairs, as safetensors or torch spells the types."""
    for name, dtype in tensors:
        if "_packed_params" in name:
            return "PyTorch's own quantization"
        is_low = dtype.lower().startswith(("i", "u", "q", "f8", "f4", "float8", "float4"))
        if is_low and name.endswith(("weight", "weight_packed")):
            return f"{name} is {dtype}"
    return None


def already_quantized(origin: Origin, method: str, fix: str = USE_FLOAT) -> BadInput:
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
