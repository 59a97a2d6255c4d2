"""ONNX Runtime on a machine like this one."""

from onnxship.runtimes.needs import Trait
from onnxship.runtimes.target import Target


class Server(Target):
    name = "server"
    untested = "other CPUs, GPUs, phones and browsers"
    traits = (Trait.FUSED_OPERATORS, Trait.CPU_KERNELS, Trait.CALLER_DECODES)
