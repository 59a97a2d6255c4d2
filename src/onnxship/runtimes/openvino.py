"""OpenVINO on this machine's CPU. It reads ONNX files as they are."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from onnxship.core import progress
from onnxship.core.manifest import Runtime
from onnxship.runtimes.runner import Runner, import_library

if TYPE_CHECKING:
    from onnxship.core.tensors import Array, Model, Tensors


@dataclass(frozen=True)
class OpenVino(Runner):
    threads: int
    name, key = "OpenVINO", "openvino"
    # By default, OpenVINO computes in bf16 or fp16 on CPUs that have those, and no file would be exact there.
    config: ClassVar[dict[str, str]] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}

    def prepare(self) -> None:
        import_library("openvino", self.name)

    def describe(self) -> Runtime:
        version = import_library("openvino", self.name).__version__.partition("-")[0]
        return Runtime(runner=self.key, name=self.name, version=version)

    def open(self, path: Path, *, brief: bool = False) -> Model:
        import openvino

        config = self.config | {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        try:
            compiled = openvino.Core().compile_model(path, "CPU", config)
        except RuntimeError as error:
            raise RuntimeError(_cause(error)) from error
        request = compiled.create_infer_request()

        def answer(inputs: Mapping[str, Array]) -> Tensors:
            # A tensor has several names where OpenVINO has dropped an operator that changed nothing.
            feed = {port: inputs[min(port.names & inputs.keys())] for port in compiled.inputs}
            try:
                with progress.running_samples():
                    outputs = request.infer(feed)
            except RuntimeError as error:
                raise RuntimeError(_cause(error)) from error
            return {name: array for port, array in outputs.items() for name in port.names}

        return answer

    def open_for_comparing(self, path: Path) -> Model:
        return OpenVino(threads=1).open(path)

    def work_seconds(self) -> float:
        """The CPU time of all threads, since OpenVINO may answer on one of its own."""
        return time.process_time()


def _cause(error: RuntimeError) -> str:
    """OpenVINO's message starts with a line for each of its source files that the error passed through."""
    lines = str(error).splitlines()
    return " ".join(line for line in lines if line and not line.startswith(("Exception from", "Check '")))
