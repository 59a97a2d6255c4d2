"""What a pass or a recipe needs of a runtime. `Target.meets` says whether a target has it."""

from dataclasses import dataclass
from enum import Enum, auto


class Trait(Enum):
    """A fact about where a file will run that decides what it may hold, or what is fast there."""

    FUSED_OPERATORS = auto()
    """It takes ONNX Runtime's own operators. OpenVINO and a phone's accelerators take only standard ones."""
    CPU_KERNELS = auto()
    """The file is meant for ONNX Runtime's CPU kernels, which take any shape, and for no accelerator."""
    CALLER_DECODES = auto()
    """The user's own code drives a decoder, and may give or leave out an input that has a default."""
    RUNTIME_DECODES = auto()
    """The runtime drives a decoder itself. It can keep the past and the present cache in one buffer."""
    QDQ_ONLY = auto()
    """It runs in integers only what stands between QuantizeLinear and DequantizeLinear with fixed scales."""
    WASM = auto()
    """It runs on WebAssembly, where erf is slow."""
    WEBGPU = auto()
    """It also runs on WebGPU, which leaves integer operators to the CPU, and should seldom switch to it."""


@dataclass(frozen=True)
class Needs:
    operators: tuple[str, ...] = ()
    """ONNX Runtime's own operators that it writes. Each is in `versions.OWN_OPERATORS`."""
    release: int = 0
    """The minor version of the oldest ONNX Runtime that takes it, if that is newer than the operators."""
    traits: tuple[Trait, ...] = ()
    """A target must have all of these."""
    without: tuple[Trait, ...] = ()
    """A target must have none of these."""
