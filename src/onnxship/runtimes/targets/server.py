"""ONNX Runtime on a machine like this one."""

from onnxship.runtimes.target import Target


class Server(Target):
    name = "server"
    untested = "other CPUs, GPUs, phones and browsers"
    cpu_tricks = True
