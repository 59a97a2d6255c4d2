"""The forms in which a quantized layer can be written, and what each needs. All compute nearly the same."""

from onnxship.runtimes.target import Needs, Trait

QDQ = Needs(traits=(Trait.QDQ_ONLY,))
"""A float product between QuantizeLinear and DequantizeLinear, which the runtime fuses."""
FUSED_PRODUCT = Needs(operators=("MatMulIntegerToFloat",))
"""One operator for an integer product, its scales and its bias."""
FEW_TRANSFERS = Needs(traits=(Trait.WEBGPU,))
"""Products that share an input are one, and only the largest table stays in integers once it is loaded.

In transformers.js 3, WebGPU can overwrite a buffer before it is read, when two results in a row come from
the CPU.
"""
TANH_GELU = Needs(operators=("FastGelu",), traits=(Trait.WASM,))
"""GELU by its tanh approximation, in a file with integer products."""
