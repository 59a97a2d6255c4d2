"""ONNX Runtime on a machine like this one."""

from onnxship.runtimes.target import Target, Trait


class Server(Target):
    name = "server"
    untested = "other CPUs, GPUs, phones and browsers"
    traits = (Trait.FUSED_OPERATORS, Trait.CPU_KERNELS, Trait.ANY_SHAPE, Trait.CALLER_DECODES)
