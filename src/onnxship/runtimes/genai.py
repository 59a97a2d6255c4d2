"""onnxruntime-genai, which runs a decoder's loop and keeps its cache itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from onnxship.core import progress
from onnxship.core.manifest import Runtime
from onnxship.core.model_files import read_json, update_json
from onnxship.runtimes.runner import Runner, import_library

if TYPE_CHECKING:
    from onnxship.core.tensors import Model, Tensors

CONFIG = "genai_config.json"
ASSUMED_CONTEXT, SPARE_TOKENS = 32768, 64
LONGEST_BUFFER = 8192
"""A shared cache is allocated whole, for so many tokens unless the caller sets max_length."""
SEARCH_OPTIONS = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "min_length")
"""The settings of a generation config that it has too, under the same names."""


@dataclass(frozen=True)
class Genai(Runner):
    threads: int
    name, key = "onnxruntime-genai", "genai"

    def prepare(self) -> None:
        import_library("onnxruntime_genai", self.name)

    def describe(self) -> Runtime:
        version = import_library("onnxruntime_genai", self.name).__version__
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


def genai_config(release: Path, file: str) -> dict[str, Any]:
    """The sizes come from the graph, and the tokens and the search from the release's own configs."""
    import onnx_ir as ir

    from onnxship.core.graph_files import describe_tensor
    from onnxship.core.tensors import is_cache

    graph = ir.load(release / file).graph
    inputs, outputs = (list(map(describe_tensor, values)) for values in (graph.inputs, graph.outputs))
    past = [tensor for tensor in inputs if is_cache(tensor.name)]
    alike = len({tuple(tensor.shape) for tensor in past}) == 1
    if not alike or not all(
        tensor.name.endswith((".key", ".value")) and tensor.name.count(".") == 2 for tensor in past
    ):
        raise ValueError("it is not a decoder alone with keys and values of one shape in every layer")
    model, generation = read_json(release / "config.json"), read_json(release / "generation_config.json")
    tokens = {
        name: generation.get(name, model.get(name))
        for name in ("bos_token_id", "eos_token_id", "pad_token_id")
    }
    length = model.get("max_position_embeddings") or model.get("n_positions") or ASSUMED_CONTEXT
    _, heads, _, width = past[0].shape
    shares = any(node.op_type == "GroupQueryAttention" for node in graph)
    decoder = {
        "filename": file,
        "num_hidden_layers": len(past) // 2,
        "num_key_value_heads": heads,
        "head_size": width,
    }
    return {
        "model": {
            "type": "decoder",
            "context_length": length,
            "vocab_size": outputs[0].shape[-1],
            **{name: token for name, token in tokens.items() if token is not None},
            "decoder": decoder,
        },
        "search": {
            "max_length": min(length, LONGEST_BUFFER) if shares else length,
            "past_present_share_buffer": shares,
            **{name: generation[name] for name in SEARCH_OPTIONS if generation.get(name) is not None},
        },
    }


class _Decoder:
    """Answers as the graph does, so that the gate can lead it. The cache that it is fed goes back unused.

    Each row has a generator of its own, since one for a batch takes no tokens after the prompt.
    """

    def __init__(self, model: Any, sizes: dict[str, Any]) -> None:
        self._model, self._vocabulary, self._longest = model, sizes["vocab_size"], sizes["context_length"]
        self._generators: list[Any] = []

    def __call__(self, inputs: Tensors) -> Tensors:
        import numpy as np
        from onnxruntime_genai import Generator, GeneratorParams

        from onnxship.core.tensors import MASK, PAST, present_of

        tokens = inputs["input_ids"]
        if tokens.shape == inputs[MASK].shape:
            # A shared cache is allocated whole. The gate's prompts are at least about half of their texts.
            settings = GeneratorParams(self._model)
            settings.set_search_options(max_length=min(2 * tokens.shape[1] + SPARE_TOKENS, self._longest))
            self._generators = [Generator(self._model, settings) for _ in tokens]
        real = inputs[MASK][:, -tokens.shape[1] :].astype(bool)
        logits = np.zeros((*tokens.shape, self._vocabulary), np.float32)
        with progress.running_samples():
            for row in np.flatnonzero(real.any(axis=1)):
                self._generators[row].append_tokens(tokens[row, real[row]])
                logits[row, real[row]] = self._generators[row].get_output("logits")[0]
        return {"logits": logits} | {present_of(it): inputs[it] for it in inputs if it.startswith(PAST)}
