"""The modules that a sentence-transformers checkpoint lists in modules.json, as one exportable module."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from onnxship.core.errors import BadInput
from onnxship.core.model_files import read_json
from onnxship.pipelines.text_embeddings import POOLING_MASK, SENTENCE, TOKENS

FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class SentenceEncoder(nn.Module):
    """As in sentence-transformers, each module reads one named tensor and writes one.

    The encoder's own output stays as it is, since that library's ONNX backend runs the modules on it.
    """

    def __init__(self, encoder: Any, folder: Path, own_output: str = "last_hidden_state") -> None:
        super().__init__()
        self.encoder, self.own_output = encoder, own_output
        listed = [(entry["type"].rpartition(".")[2], folder / entry["path"]) for entry in _modules(folder)]
        if listed[0][0] not in ("Transformer", "MLMTransformer"):
            raise _unsupported(f"a {listed[0][0]} module")
        self.steps = nn.ModuleList(_module(kind, path) for kind, path in listed[1:])
        self.routes = _routes(listed[1:])
        settings = read_json(folder / "config_sentence_transformers.json")
        if settings.get("max_active_dims"):
            raise _unsupported("max_active_dims")
        self.width = settings.get("truncate_dim")

    def forward(self, attention_mask: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        pooled = inputs.pop(POOLING_MASK, attention_mask)
        tokens = getattr(self.encoder(attention_mask=attention_mask, **inputs), self.own_output)
        mask = pooled.unsqueeze(-1).to(tokens.dtype)
        named = {self.own_output: tokens, TOKENS: tokens}
        for step, (reads, writes) in zip(self.steps, self.routes, strict=True):
            named[writes] = (
                step(named[reads], mask) if type(step) in POOLINGS.values() else step(named[reads])
            )
        if self.width and SENTENCE in named:
            named[SENTENCE] = named[SENTENCE][:, : self.width]
        return named


class Pooling(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.modes = _pooling_modes(folder)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([_pool(mode, tokens, mask) for mode in self.modes], dim=-1)


class SpladePooling(nn.Module):
    """A weight for each word of the vocabulary, from a masked language model's scores."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = _config(folder)
        self.sums = config.get("pooling_strategy") == "sum"
        self.damps_twice = config.get("activation_function") == "log1p_relu"

    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        positive = (scores * mask).relu()
        # Damping keeps the order, so it can wait until only the largest scores are left.
        return self._damp(positive).sum(dim=1) if self.sums else self._damp(positive.amax(dim=1))

    def _damp(self, weights: Tensor) -> Tensor:
        return weights.log1p().log1p() if self.damps_twice else weights.log1p()


POOLINGS = {"Pooling": Pooling, "SpladePooling": SpladePooling}


class Dense(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        size = config["in_features"], config["out_features"]
        activation = config.get("activation_function", "torch.nn.Tanh")
        if not activation.startswith("torch.nn.") or not hasattr(nn, activation.rpartition(".")[2]):
            raise _unsupported(f"the activation {activation}")
        self.linear = nn.Linear(*size, bias=config.get("bias", True))
        self.activation = getattr(nn, activation.rpartition(".")[2])()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if size[0] == size[1] else nn.Linear(*size, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        projected = self.activation(self.linear(vectors))
        return projected if self.residual is None else projected + self.residual(vectors)


class LayerNorm(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, vectors: Tensor) -> Tensor:
        return self.norm(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _pool(mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
    """Positions are counted among real tokens, so padding may be on either side."""
    if mode == "max":
        return tokens.masked_fill(mask == 0, torch.finfo(tokens.dtype).min).amax(dim=1)
    count = mask.sum(dim=1, keepdim=True).clamp(min=1)
    if mode == "mean":
        weights = mask / count
    elif mode == "mean_sqrt_len_tokens":
        weights = mask / count.sqrt()
    elif mode == "weightedmean":
        weights = mask * mask.cumsum(dim=1) / (count * (count + 1) / 2)
    else:
        weights = mask * (mask.cumsum(dim=1) == (1 if mode == "cls" else count))
    return (tokens * weights).sum(dim=1)


def _modules(folder: Path) -> list[dict[str, Any]]:
    return read_json(folder / "modules.json", list)


def _pooling_modes(folder: Path) -> list[str]:
    config = _config(folder)
    modes = config.get("pooling_mode") or [mode for flag, mode in FLAGS.items() if config.get(flag)] or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if not set(modes) <= set(FLAGS.values()):
        raise _unsupported(f"the pooling mode {modes}")
    prompts = read_json(folder.parent / "config_sentence_transformers.json").get("prompts") or {}
    if "weightedmean" in modes and config.get("include_prompt") is False and any(prompts.values()):
        raise _unsupported("a weighted mean that leaves out a prompt")
    return modes


def _routes(listed: list[tuple[str, Path]]) -> list[tuple[str, str]]:
    """The names of the tensors that each module reads and writes."""
    routes, written = [], {TOKENS}
    for kind, folder in listed:
        config = read_json(folder / "config.json")
        reads = config.get("module_input_name") or (SENTENCE if SENTENCE in written else TOKENS)
        writes = config.get("module_output_name") or reads
        if kind in POOLINGS:
            reads, writes = TOKENS, SENTENCE
        if reads not in written:
            raise _unsupported(f"a {kind} module that reads {reads} before any module has made it")
        if writes not in (TOKENS, SENTENCE):
            raise _unsupported(f"a {kind} module that writes {writes}")
        written.add(writes)
        routes.append((reads, writes))
    return routes


def _module(kind: str, folder: Path) -> nn.Module:
    if kind in POOLINGS:
        return POOLINGS[kind](folder)
    if kind == "Normalize":
        return Normalize()
    if kind == "Dropout":
        return nn.Identity()
    if kind not in ("Dense", "LayerNorm"):
        raise _unsupported(f"a {kind} module")
    module = Dense(_config(folder)) if kind == "Dense" else LayerNorm(_config(folder))
    if (folder / "model.safetensors").exists():
        module.load_state_dict(load_file(folder / "model.safetensors"))
    else:
        module.load_state_dict(torch.load(_present(folder / "pytorch_model.bin"), "cpu", weights_only=True))
    return module


def _config(folder: Path) -> dict[str, Any]:
    return read_json(_present(folder / "config.json"))


def _present(path: Path) -> Path:
    if not path.is_file():
        raise BadInput(f"modules.json needs {path}, which is missing. Copy the whole checkpoint folder.")
    return path


def _unsupported(what: str) -> BadInput:
    return BadInput(
        f"This sentence-transformers model uses {what}, which onnxship cannot put into the graph. "
        "To export the encoder alone, remove modules.json from a copy of the checkpoint."
    )
