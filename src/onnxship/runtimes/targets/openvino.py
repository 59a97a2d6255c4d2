"""OpenVINO on a CPU."""

from onnxship.core.manifest import Machine
from onnxship.runtimes.needs import Trait
from onnxship.runtimes.openvino import openvinos
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target


class OpenVinoCpu(Target):
    name = "openvino"
    untested = "other CPUs, on which OpenVINO may choose another precision, and its GPU and NPU devices"
    traits = (Trait.QDQ_ONLY,)

    def runners(self, machine: Machine) -> list[Runner]:
        return [*openvinos(machine.threads), *super().runners(machine)]
