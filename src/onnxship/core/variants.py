"""The kinds of file that a release can hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    name: str
    suffix: str
    lossy: bool
    """A lossy variant is held to the budget, a float one to a tolerance."""
    four_bit: bool = False
    """Whether its weights have 4 bits, which has a wider budget."""
    half: bool = False
    """Whether it computes in fp16."""

    def file(self, stem: str) -> str:
        """The file's path in a release, as transformers.js and sentence-transformers look for it."""
        return f"onnx/{stem}{self.suffix}.onnx"


PRUNED = "pruned"
"""int8 without the feed-forward neurons that matter least on the user's rows."""
VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("fp32", "", lossy=False),
        Variant("optimized", "_optimized", lossy=False),
        Variant("fp16", "_fp16", lossy=True, half=True),
        Variant("int8", "_quantized", lossy=True),
        Variant(PRUNED, "_pruned", lossy=True),
        Variant("q4", "_q4", lossy=True, four_bit=True),
        Variant("q4f16", "_q4f16", lossy=True, four_bit=True, half=True),
    )
}
DEFAULT_VARIANTS = ("fp32", "int8")


def raw_input_file(stem: str) -> str:
    """It has one name, whichever variant it wraps."""
    return f"onnx/{stem}_raw.onnx"


def derived_from_fp32(variants: tuple[str, ...]) -> tuple[str, ...]:
    """The variants that the quantize step makes. The fp32 file is built whether or not it is released."""
    return tuple(name for name in variants if name != "fp32")
