"""A target with a runtime of its own: ONNX's reference evaluator, here with a fault in quantized files."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from onnxship.core.manifest import Machine
from onnxship.core.tensors import Model, Tensors
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target


@dataclass(frozen=True)
class Evaluator(Runner):
    name = "the reference evaluator"

    def prepare(self) -> None:
        import_module("onnx.reference")

    def open(self, path: Path, *, brief: bool = False) -> Model:
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(str(path))
        sign = -1 if path.stem.endswith("_quantized") else 1
        with Path(os.environ["OPENED_FILES"]).open("a") as log:
            print(path.name, file=log)

        def answer(inputs: Tensors) -> Tensors:
            outputs = evaluator.run(None, {name: inputs[name] for name in evaluator.input_names})
            return {name: sign * output for name, output in zip(evaluator.output_names, outputs, strict=True)}

        return answer


class StandIn(Target):
    name = "stand-in"
    untested = "any real runtime"

    def runners(self, machine: Machine) -> list[Runner]:
        return [Evaluator(), OnnxRuntime(machine.threads)]
