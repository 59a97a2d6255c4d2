"""onnxruntime-genai on a CPU. It runs a decoder's loop and keeps its cache itself.

It loads `genai_config.json`: the decoder's sizes, and its generation config in the library's own terms.
"""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.libraries import import_extra
from onnxship.core.manifest import Machine, Manifest, Runtime
from onnxship.core.model_files import read_json, update_json
from onnxship.core.tensors import LOGITS_TO_KEEP, MASK, PAST, Array, Model, Tensors, is_cache, present_of
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target, Trait

SPARE_TOKENS = 64
CONFIG = "genai_config.json"
ASSUMED_CONTEXT = 32768
LONGEST_BUFFER = 8192
"""A shared cache is allocated whole, for so many tokens unless the caller sets max_length."""
NO_TOKEN = -1
"""The padding of a checkpoint that has no token for it alone. onnxruntime-genai's tokenizer skips it."""
CARRIED = {
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "num_beams": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "num_return_sequences": 1,
}
"""The settings that both libraries have, with transformers' defaults, since some of the other's differ."""
LACKING: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "guidance_scale": 1,
    "min_new_tokens": 0,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "token_healing": False,
    "watermarking_config": None,
}
"""The settings that change transformers' tokens and that it lacks, each with the value that does nothing."""
LACKING_IN_SAMPLING = {
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_p": 0,
    "num_beams": 1,
    "top_h": None,
    "typical_p": 1,
}


class GenaiCpu(Target):
    name = "genai"
    untested = "other CPUs and GPUs, and onnxruntime-genai's own tokenizer, batches and beam search"
    tasks = ("text-generation",)
    traits = (Trait.FUSED_OPERATORS, Trait.CPU_KERNELS, Trait.ANY_SHAPE, Trait.RUNTIME_DECODES)

    def runners(self, machine: Machine) -> list[Runner]:
        return [*super().runners(machine), Genai(machine.threads)]

    def add_companions(self, folder: Path) -> None:
        """Its config needs the recommended file. Until then, refuse what that config could not say."""
        generation = generation_settings(folder)
        lacking = LACKING | LACKING_IN_SAMPLING if generation.get("do_sample") else LACKING
        if lost := [name for name, idle in lacking.items() if generation.get(name, idle) != idle]:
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
    # Each row has a generator of its own, since one for a batch takes no tokens after the prompt.
    spared = ("held-out-batch",)

    def describe(self) -> Runtime:
        version = import_extra("onnxruntime_genai", "genai", "Running files in onnxruntime-genai").__version__
        return Runtime(runner=self.key, name=self.name, version=version)

    def open(self, path: Path, *, brief: bool = False) -> Model:
        """With the config that the release around `path` would have for this file."""
        import onnx_ir as ir
        import onnxruntime_genai

        shape = ir.load(path).graph.outputs[0].shape
        only_last = shape is not None and shape[1] == 1
        config = genai_config(path.parents[1], f"onnx/{path.name}")
        config["model"]["decoder"]["session_options"] = {"intra_op_num_threads": self.threads}
        with TemporaryDirectory() as folder:
            Path(folder, "onnx").symlink_to(path.parent.resolve())
            update_json(Path(folder, CONFIG), config)
            return _Decoder(onnxruntime_genai.Model(folder), config["model"], only_last)


class _Decoder:
    """Answers as the graph does, so that the gate can lead it. The cache that it is fed goes back unused.

    A file that gives `only_last` logits takes the tokens one at a time, from the first whose logits count.
    """

    def __init__(self, model: Any, sizes: dict[str, Any], only_last: bool) -> None:
        self._only_last = only_last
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
        steps = self._steps(tokens.shape[1], *inputs.get(LOGITS_TO_KEEP, [0]))
        with progress.running_samples():
            for row, places in product(range(len(tokens)), steps):
                if (given := places[real[row, places]]).size:
                    self._generators[row].append_tokens(tokens[row, given])
                    scores = self._generators[row].get_output("logits")[0]
                    logits[row, given[-len(scores) :]] = scores
        return {"logits": logits} | {present_of(it): inputs[it] for it in inputs if it.startswith(PAST)}

    def _steps(self, count: int, wanted: int) -> list[Array]:
        """The places of the tokens that go in together, so that the last `wanted` get logits. 0 means all."""
        import numpy as np

        first_alone = count - (wanted or count) + 1 if self._only_last else count
        return np.split(np.arange(count), range(first_alone, count))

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


def genai_config(release: Path, file: str) -> dict[str, Any]:
    """The sizes come from the graph, and the tokens and the search from the release's own configs."""
    import onnx_ir as ir

    from onnxship.core.graph_files import describe_tensor

    graph = ir.load(release / file).graph
    inputs, outputs = (list(map(describe_tensor, values)) for values in (graph.inputs, graph.outputs))
    past = [tensor for tensor in inputs if is_cache(tensor.name)]
    by_layer = all(re.fullmatch(r"[^.]+\.[^.]+\.(key|value)", tensor.name) for tensor in past)
    if not by_layer or len({tuple(tensor.shape) for tensor in past}) != 1:
        raise ValueError("it is not a decoder alone with keys and values of one shape in every layer")
    model, generation = read_json(release / "config.json"), generation_settings(release)
    length = model.get("max_position_embeddings") or model.get("n_positions") or ASSUMED_CONTEXT
    _, heads, _, width = past[0].shape
    shares = any(node.op_type == "GroupQueryAttention" for node in graph)
    decoder = {
        "filename": file,
        "num_hidden_layers": len(past) // 2,
        "num_key_value_heads": heads,
        "head_size": width,
    }
    search = {name: generation.get(name, default) for name, default in CARRIED.items()}
    search["early_stopping"] = search["early_stopping"] is True  # transformers also takes "never".
    return {
        "model": {
            "type": "decoder",
            "context_length": length,
            "vocab_size": outputs[0].shape[-1],
            **_special_tokens(generation, read_json(release / "tokenizer.json")),
            "decoder": decoder,
        },
        "search": {
            "max_length": min(length, LONGEST_BUFFER) if shares else length,
            "past_present_share_buffer": shares,
            **search,
        },
    }


def generation_settings(release: Path) -> dict[str, Any]:
    """What the generation config sets."""
    return {name: it for name, it in read_json(release / "generation_config.json").items() if it is not None}


def _special_tokens(generation: dict[str, Any], tokenizer: dict[str, Any]) -> dict[str, Any]:
    """The ids of the start, the end and the padding.

    onnxruntime-genai takes no attention mask: it drops the pad token from a prompt, or token 0 if none is
    named. So the pad token must be a special one that no prompt holds.
    """
    tokens = {name: generation[name] for name in ("bos_token_id", "eos_token_id") if name in generation}
    vocabulary = tokenizer.get("model", {})
    in_texts = [token for it in tokens.values() for token in (it if isinstance(it, list) else [it])]
    unused = [
        token["id"]
        for token in tokenizer.get("added_tokens", [])
        if token.get("special")
        and token["id"] not in (*in_texts, vocabulary.get("unk_id"))
        and token["content"] != vocabulary.get("unk_token")
    ]
    pad = generation.get("pad_token_id")
    return tokens | {"pad_token_id": pad if pad in unused else NO_TOKEN}
