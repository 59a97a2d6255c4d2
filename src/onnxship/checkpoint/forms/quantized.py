"""Checkpoints that are quantized already. There is no float model in them to hold a release to."""

from collections.abc import Mapping

from onnxship.checkpoint.origin import Origin
from onnxship.checkpoint.weights import intact_tensors
from onnxship.core.errors import BadInput
from onnxship.core.model_files import matching, model_files, weight_files

USE_FLOAT = "Give the float checkpoint that it was made from."


def refuse_quantized(origin: Origin, fix: str = USE_FLOAT) -> None:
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
