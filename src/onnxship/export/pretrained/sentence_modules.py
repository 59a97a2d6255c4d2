"""The modules that a sentence-transformers checkpoint lists in modules.json, as one exportable module."""

from collections import OrderedDict
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from onnxship.checkpoint.forms.leftovers import no_place
from onnxship.core.errors import BadInput
from onnxship.core.model_files import read_json
from onnxship.core.tensors import LOGITS_TO_KEEP
from onnxship.pipelines.readers.sentence_folder import (
    ENCODER_TASKS,
    SCORES,
    SENTENCE,
    TOKENS,
    SentenceFolder,
    unsupported,
)
from onnxship.predict.prompts import POOLING_MASK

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

    An embedder's encoder keeps its own output, since that library's ONNX backend runs the modules on it.
    A CrossEncoder's scores are given as logits.
    """

    def __init__(self, encoder: Any, sentence: SentenceFolder) -> None:
        super().__init__()
        self.encoder = encoder
        _, self.own_output, self.first = ENCODER_TASKS[sentence.task]
        self.steps = nn.ModuleList(_module(kind, path, sentence) for kind, path in sentence.modules[1:])
        self.routes = _routes(sentence.modules[1:], self.first)
        self.width = sentence.settings.get("truncate_dim")
        # Only the last token's logits are read, and those of all would take gigabytes.
        takes_it = LOGITS_TO_KEEP in signature(encoder.forward).parameters
        self.options = {LOGITS_TO_KEEP: 1} if takes_it and "LogitScore" in sentence.followers else {}

    def forward(self, attention_mask: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        pooled = inputs.pop(POOLING_MASK, attention_mask)
        encoded = self.encoder(attention_mask=attention_mask, **inputs, **self.options)
        tokens = getattr(encoded, self.own_output)
        mask = pooled.unsqueeze(-1).to(tokens.dtype)
        named = {self.own_output: tokens, self.first: tokens}
        for step, (reads, writes) in zip(self.steps, self.routes, strict=True):
            if reads in named:
                named[writes] = step(named[reads], mask) if type(step) in POOLINGS else step(named[reads])
        if self.width and SENTENCE in named:
            named[SENTENCE] = named[SENTENCE][:, : self.width]
        return {"logits": named[SCORES]} if SCORES in named else named


class Pooling(nn.Module):
    def __init__(self, folder: Path, *, skips_a_prompt: bool) -> None:
        super().__init__()
        config = _config(folder)
        modes = config.get("pooling_mode") or [it for flag, it in FLAGS.items() if config.get(flag)] or "mean"
        self.modes = [modes] if isinstance(modes, str) else modes
        if not set(self.modes) <= set(FLAGS.values()):
            raise unsupported(f"the pooling mode {self.modes}")
        if "weightedmean" in self.modes and config.get("include_prompt") is False and skips_a_prompt:
            raise unsupported("a weighted mean that leaves out a prompt")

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


POOLINGS = (Pooling, SpladePooling)


class Dense(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        size = config["in_features"], config["out_features"]
        activation = config.get("activation_function", "torch.nn.Tanh")
        if not activation.startswith("torch.nn.") or not hasattr(nn, activation.rpartition(".")[2]):
            raise unsupported(f"the activation {activation}")
        self.linear = nn.Linear(*size, bias=config.get("bias", True))
        self.activation = getattr(nn, activation.rpartition(".")[2])()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if size[0] == size[1] else nn.Linear(*size, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        projected = self.activation(self.linear(vectors))
        return projected if self.residual is None else projected + self.residual(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


class LogitScore(nn.Module):
    """A language model as a reranker: how much it prefers one next token, such as "yes", to another."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.yes, self.no = config["true_token_id"], config.get("false_token_id")

    def forward(self, logits: Tensor) -> Tensor:
        scores = logits[:, -1, self.yes, None]
        return scores if self.no is None else scores - logits[:, -1, self.no, None]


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


def _routes(listed: list[tuple[str, Path]], first: str) -> list[tuple[str, str]]:
    """The names of the tensors that each module reads and writes."""
    routes, written = [], {first}
    for kind, folder in listed:
        config = read_json(folder / "config.json")
        # PyLate's Dense does not say that it reads the tokens.
        usual = TOKENS if kind == "Dense" and SENTENCE not in written else SENTENCE
        reads = config.get("module_input_name") or (first if kind == "LogitScore" else usual)
        writes = SCORES if kind == "LogitScore" else config.get("module_output_name") or reads
        if kind.endswith("Pooling"):
            reads, writes = TOKENS, SENTENCE
        if reads in written:
            written.add(writes)
        elif kind not in ("Normalize", "Dropout"):  # These two pass over a tensor that is not there.
            raise unsupported(f"a {kind} module that reads {reads} before any module has made it")
        routes.append((reads, writes))
    return routes


def _module(kind: str, folder: Path, sentence: SentenceFolder) -> nn.Module:
    module = {
        "Pooling": lambda: Pooling(folder, skips_a_prompt=sentence.has_plain_prompts),
        "SpladePooling": lambda: SpladePooling(folder),
        "Dense": lambda: Dense(_config(folder)),
        "LayerNorm": lambda: nn.Sequential(OrderedDict(norm=nn.LayerNorm(_config(folder)["dimension"]))),
        "LogitScore": lambda: LogitScore(_config(folder)),
        "Normalize": Normalize,
        "Dropout": nn.Identity,
    }[kind]()
    stored = [folder / "model.safetensors", folder / "pytorch_model.bin"]
    path = next((path for path in stored if path.exists() and folder != sentence.folder), None)
    if path is None and not module.state_dict():
        return module
    path = _present(path or stored[0])
    weights = load_file(path) if path == stored[0] else torch.load(path, "cpu", weights_only=True)
    if unused := sorted(weights.keys() - module.state_dict().keys()):
        raise no_place(path, unused, f"{kind} module")
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise BadInput(
            f"{path} does not fit the config.json beside it ({' '.join(str(error).split())[:200]}). "
            "Save the model again with sentence-transformers."
        ) from None
    return module


def _config(folder: Path) -> dict[str, Any]:
    return read_json(_present(folder / "config.json"))


def _present(path: Path) -> Path:
    if not path.is_file():
        raise BadInput(f"modules.json needs {path}, which is missing. Copy the whole checkpoint folder.")
    return path
