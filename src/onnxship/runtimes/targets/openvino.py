"""OpenVINO on this machine's CPU. It reads ONNX files as they are."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType

from onnxship.core import progress
from onnxship.core.libraries import import_extra
from onnxship.core.manifest import Machine, Runtime
from onnxship.core.tensors import Array, Model, Tensors
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target, Trait

PRECISION = "INFERENCE_PRECISION_HINT"


class OpenVinoCpu(Target):
    name = "openvino"
    untested = "other CPUs, on which OpenVINO may choose another precision, and its GPU and NPU devices"
    traits = (Trait.QDQ_ONLY, Trait.ANY_SHAPE)

    def runners(self, machine: Machine) -> list[Runner]:
        """As it runs by default on this CPU, and as it runs on one without half precision."""
        return [OpenVino(machine.threads), OpenVino(machine.threads, in_f32=True), *super().runners(machine)]


@dataclass(frozen=True)
class OpenVino(Runner):
    threads: int
    in_f32: bool = False
    """By default, OpenVINO computes in bf16 or fp16 on CPUs that have those. No ONNX file can forbid it."""

    @property
    def name(self) -> str:
        return "OpenVINO in f32" if self.in_f32 else "OpenVINO"

    @property
    def key(self) -> str:
        return "openvino-f32" if self.in_f32 else "openvino"

    @property
    def rounds_floats(self) -> bool:
        return not self.in_f32 and _default_precision() != "f32"

    def prepare(self) -> None:
        _library()

    def describe(self) -> Runtime:
        version = _library().__version__.partition("-")[0]
        if not self.in_f32:
            version += f", in {_default_precision()} by default"
        return Runtime(runner=self.key, name=self.name, version=version)

    def open(self, path: Path, *, brief: bool = False) -> Model:
        config: dict[str, object] = {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        if self.in_f32:
            config[PRECISION] = "f32"
        with _plain_errors():
            compiled = _library().Core().compile_model(path, "CPU", config)
        request = compiled.create_infer_request()

        def answer(inputs: Mapping[str, Array]) -> Tensors:
            # A tensor has several names where OpenVINO has dropped an operator that changed nothing.
            feed = {port: inputs[min(port.names & inputs.keys())] for port in compiled.inputs}
            with _plain_errors(), progress.running_samples():
                outputs = request.infer(feed)
            return {name: array for port, array in outputs.items() for name in port.names}

        return answer

    def open_for_comparing(self, path: Path) -> Model:
        return replace(self, threads=1).open(path)

    def work_seconds(self) -> float:
        """The CPU time of all threads, since OpenVINO may answer on one of its own."""
        return time.process_time()


def _library() -> ModuleType:
    return import_extra("openvino", "openvino", "Running files in OpenVINO")


@cache
def _default_precision() -> str:
    return _library().Core().get_property("CPU", PRECISION).get_type_name()


@contextmanager
def _plain_errors() -> Iterator[None]:
    """OpenVINO's message starts with a line for each of its source files that the error passed through."""
    try:
        yield
    except RuntimeError as error:
        lines = (it for it in str(error).splitlines() if not it.startswith(("Exception from", "Check '")))
        raise RuntimeError(" ".join(filter(None, lines))) from error
