"""onnxruntime-genai on a CPU. It runs a decoder's loop and keeps its cache itself."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.libraries import import_extra
from onnxship.core.manifest import Machine, Manifest, Runtime
from onnxship.core.model_files import update_json
from onnxship.core.tensors import MASK, PAST, Model, Tensors, present_of
from onnxship.runtimes.genai_config import CONFIG, genai_config, generation_settings, lost_settings
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target, Trait

SPARE_TOKENS = 64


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


@dataclass(frozen=True)
class Genai(Runner):
    threads: int
    name, key = "onnxruntime-genai", "genai"

    def describe(self) -> Runtime:
        version = import_extra("onnxruntime_genai", "genai", "Running files in onnxruntime-genai").__version__
        return Runtime(runner=self.key, name=self.name, version=version)

    def open(self, path: Path, *, brief: bool = False) -> Model:
        """With the config that the release around `path` would have for this file."""
        import onnxruntime_genai

        config = genai_config(path.parents[1], f"onnx/{path.name}")
        config["model"]["decoder"]["session_options"] = {"intra_op_num_threads": self.threads}
        with TemporaryDirectory() as folder:
            Path(folder, "onnx").symlink_to(path.parent.resolve())
            update_json(Path(folder, CONFIG), config)
            return _Decoder(onnxruntime_genai.Model(folder), config["model"])


class _Decoder:
    """Answers as the graph does, so that the gate can lead it. The cache that it is fed goes back unused.

    Each row has a generator of its own, since one for a batch takes no tokens after the prompt.
    """

    def __init__(self, model: Any, sizes: dict[str, Any]) -> None:
        self._model, self._vocabulary, self._longest = model, sizes["vocab_size"], sizes["context_length"]
        self._generators: list[Any] = []
        self.pad_token: int | None = sizes.get("pad_token_id")

    def __call__(self, inputs: Tensors) -> Tensors:
        import numpy as np

        tokens = inputs["input_ids"]
        if tokens.shape == inputs[MASK].shape:
            # A shared cache is allocated whole. The gate's prompts are at least about half of their texts.
            self._generators = [self._generator(2 * tokens.shape[1] + SPARE_TOKENS) for _ in tokens]
        real = inputs[MASK][:, -tokens.shape[1] :].astype(bool)
        logits = np.zeros((*tokens.shape, self._vocabulary), np.float32)
        with progress.running_samples():
            for row in np.flatnonzero(real.any(axis=1)):
                self._generators[row].append_tokens(tokens[row, real[row]])
                logits[row, real[row]] = self._generators[row].get_output("logits")[0]
        return {"logits": logits} | {present_of(it): inputs[it] for it in inputs if it.startswith(PAST)}

    def generate(self, prompt: list[int], most: int) -> list[int]:
        generator, picked = self._generator(len(prompt) + most), []
        with progress.running_samples():
            generator.append_tokens(prompt)
            while not generator.is_done():
                generator.generate_next_token()
                picked.append(int(generator.get_next_tokens()[0]))
        return picked

    def _generator(self, length: int) -> Any:
        from onnxruntime_genai import Generator, GeneratorParams

        settings = GeneratorParams(self._model)
        settings.set_search_options(
            max_length=min(length, self._longest), do_sample=False, num_beams=1, num_return_sequences=1
        )
        return Generator(self._model, settings)
