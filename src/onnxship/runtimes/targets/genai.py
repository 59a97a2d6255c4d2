"""onnxruntime-genai on a CPU."""

from pathlib import Path

from onnxship.core.manifest import Machine, Manifest
from onnxship.core.model_files import update_json
from onnxship.runtimes.genai import CONFIG, Genai, genai_config
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target


class GenaiCpu(Target):
    name = "genai"
    untested = "other CPUs and GPUs, and onnxruntime-genai's own tokenizer and batches"
    tasks = ("text-generation",)
    cpu_tricks = True
    keeps_the_cache = True

    def runners(self, machine: Machine) -> list[Runner]:
        return [*super().runners(machine), Genai(machine.threads)]

    def finish_release(self, folder: Path, manifest: Manifest) -> None:
        update_json(folder / CONFIG, genai_config(folder, manifest.recommended))
