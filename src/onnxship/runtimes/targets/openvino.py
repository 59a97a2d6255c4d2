"""OpenVINO on a CPU."""

from onnxship.core.manifest import Machine
from onnxship.runtimes.openvino import OpenVino
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target


class OpenVinoCpu(Target):
    name = "openvino"
    untested = "other CPUs, OpenVINO's GPU and NPU devices, and its bf16 and fp16 modes"
    fused_operators = False
    qdq = True

    def runners(self, machine: Machine) -> list[Runner]:
        return [OpenVino(machine.threads), *super().runners(machine)]
