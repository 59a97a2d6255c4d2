"""onnxruntime-genai on a CPU."""

from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.core.manifest import Machine, Manifest
from onnxship.core.model_files import update_json
from onnxship.runtimes.genai import Genai
from onnxship.runtimes.genai_config import CONFIG, genai_config, generation_settings, lost_settings
from onnxship.runtimes.needs import Trait
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target


class GenaiCpu(Target):
    name = "genai"
    untested = "other CPUs and GPUs, and onnxruntime-genai's own tokenizer, batches and beam search"
    tasks = ("text-generation",)
    traits = (Trait.FUSED_OPERATORS, Trait.CPU_KERNELS, Trait.RUNTIME_DECODES)

    def runners(self, machine: Machine) -> list[Runner]:
        return [*super().runners(machine), Genai(machine.threads)]

    def add_companions(self, folder: Path) -> None:
        """Its config needs the recommended file. Until then, refuse what that config could not say."""
        generation = generation_settings(folder)
        if lost := lost_settings(generation):
            raise BadInput(
                f"onnxruntime-genai cannot follow {', '.join(lost)} in this generation config, and would "
                "write other texts than PyTorch. Remove that from generation_config.json, "
                "or use --target server."
            )
        if generation.get("eos_token_id", []) == []:
            raise BadInput(
                "onnxruntime-genai needs a token that ends a text. "
                "Set eos_token_id in generation_config.json, or use --target server."
            )

    def finish_release(self, folder: Path, manifest: Manifest) -> None:
        update_json(folder / CONFIG, genai_config(folder, manifest.recommended))
