"""A model's input embedding layer, built without any other weight being read."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import safe_open
from torch import Tensor, nn

from onnxship.core.errors import BadInput, first_line
from onnxship.export.network import Batch, Network
from onnxship.gate.cases import Array, Group
from onnxship.gate.measures import TableRows
from onnxship.pipelines.base.text import STATIC_BY_DEFAULT
from onnxship.runtimes.target import target_of
from onnxship.settings import Settings

IDS_A_BATCH = 2048


class InputEmbeddings(nn.Module):
    """The model's own layer, so that it scales as it does in the model. It starts without weights."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__()
        self._source = settings.source
        model = _hollow_model(folder, settings)
        self.layer = model.get_input_embeddings()
        if not isinstance(self.layer, nn.Embedding):
            raise BadInput(f"{settings.source} does not look its inputs up in a table. Leave out --part.")
        names, prefix = list(model.named_parameters(remove_duplicate=False)), f"{model.base_model_prefix}."
        self.aliases = {
            own: [
                alias
                for name, other in names
                if other is parameter
                for alias in (name, name.removeprefix(prefix), prefix + name)
            ]
            for own, parameter in self.layer.named_parameters()
        }
        """The names under which a checkpoint may hold each weight. A tied table has several."""

    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        return {"embeddings": self.layer(input_ids)}

    def fill(self, files: list[Path]) -> None:
        stored = {name: file for file in files for name in _tensor_names(file)}
        weights = {}
        for own, hollow in self.layer.named_parameters():
            name = find_weight(self.aliases[own], stored, self._source)
            weights[own] = _read_tensor(stored[name], name).float()
            if weights[own].shape != hollow.shape:
                raise BadInput(
                    f"{name} in {self._source} has the shape {list(weights[own].shape)}, and its config says "
                    f"{list(hollow.shape)}. Use the config that was saved with these weights."
                )
            if not weights[own].sum().isfinite() and not weights[own].isfinite().all():
                raise BadInput(
                    f"{self._source} holds NaN or infinite values in {name}. Use an earlier checkpoint."
                )
        self.layer.load_state_dict(weights, assign=True, strict=False)
        self.eval()


def find_weight(aliases: list[str], stored: Mapping[str, object], source: str) -> str:
    """The stored name of a weight. transformers renames the outer modules of some models as it loads."""
    ending = "." + ".".join(aliases[0].split(".")[-2:])
    alike = [name for name in stored if name.endswith(ending)]
    found = [alias for alias in aliases if alias in stored] or (alike if len(alike) == 1 else [])
    if not found:
        raise BadInput(
            f"{source} has no weight {aliases[0]}, so its table would be random. Use a whole checkpoint."
        )
    return found[0]


def part_network(module: InputEmbeddings, settings: Settings) -> Network:
    rows = module.layer.num_embeddings
    length = (settings.max_length or STATIC_BY_DEFAULT) if target_of(settings).static else None
    batch, tokens = settings.batch_shape or (1, None)
    shapes: dict[Group, tuple[int, int]] = {
        "shortest": (1, 1),
        "typical": (batch, tokens or 128),
        "longest": (1, 4096),
        "ragged": (3, 7),
        "vector": (1, 4),
    }

    def ids(batch: int, tokens: int) -> dict[str, Any]:
        return {
            "input_ids": np.random.default_rng(0).integers(
                rows, size=(1, length) if length else (batch, tokens)
            )
        }

    def batches() -> Iterator[Batch]:
        for group, shape in shapes.items():
            yield Batch(group, ids(*shape), "A batch of ids")
        for start in range(0, rows, length or IDS_A_BATCH):
            chunk = np.arange(start, start + (length or min(IDS_A_BATCH, rows - start)))[None]
            yield Batch("held-out", {"input_ids": chunk % rows}, f"Row {start}", real=_only(chunk < rows))

    axes = {} if length else {0: "batch_size", 1: "sequence_length"}
    return Network(
        name=settings.name,
        module=module,
        outputs=["embeddings"],
        example=ids(2, 9),
        batches=batches,
        name_axes=lambda seen: {"input_ids": axes, "embeddings": axes},
        measure=TableRows(),
    )


def _only(positions: Array) -> Callable[[Array], Array]:
    return lambda output: positions


def _hollow_model(folder: Path, settings: Settings) -> Any:
    """Parameters go to the meta device. Buffers stay real, since one of them may be the layer's scale."""

    def hollow(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    trust = {"trust_remote_code": settings.trust_remote_code}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, local_files_only=True, **trust)
        saved = getattr(transformers, (config.architectures or [""])[0], None)
        with nn.modules.module.register_module_parameter_registration_hook(hollow):
            if saved and not getattr(config, "auto_map", None):
                return saved(config)
            return transformers.AutoModel.from_config(config, dtype=torch.float32, **trust)
    except Exception as error:
        raise BadInput(
            f"transformers cannot build the model of {settings.source} ({first_line(error)}). "
            "Check that from_pretrained() loads this checkpoint."
        ) from None


def _tensor_names(file: Path) -> list[str]:
    if file.suffix == ".bin":
        return list(_unpickle(file))
    with safe_open(file, framework="pt") as tensors:
        return tensors.keys()


def _read_tensor(file: Path, name: str) -> Tensor:
    if file.suffix == ".bin":
        return _unpickle(file)[name]
    with safe_open(file, framework="pt") as tensors:
        return tensors.get_tensor(name)


def _unpickle(file: Path) -> dict[str, Tensor]:
    """Mapped, so that only what is used is read. Files from before PyTorch 1.6 cannot be."""
    return torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
