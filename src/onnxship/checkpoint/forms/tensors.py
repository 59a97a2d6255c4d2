"""Reading and writing weight files. A pickle runs no code unless the user says that it may."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from onnxship.core.errors import BadInput, first_line
from onnxship.core.model_files import read_json

USUAL_ENTRIES = ("state_dict", "model_state_dict", "model", "module", "model_state", "net", "weights")
OF_THE_LOSS = re.compile(
    r"(^|[._])(loss|criterion)[a-z_]*\.(weight|alpha)$|(^|\.)_?(class|label|loss|pos)_weights?$"
)
"""The weights of the classes in a loss, which are saved as buffers."""
TRUST = "If you trust the file, pass --trust-pickle. Otherwise save model.state_dict() in it."


@dataclass(frozen=True)
class Stored:
    weights: dict[str, Any]
    bare: bool
    """Whether the files hold these weights and nothing else, so that transformers reads them as they are."""
    notes: list[str]


class _Inert:
    """Takes the place of the objects beside the weights, such as hyperparameters, which are never built."""

    def __new__(cls, *_: object, **__: object) -> _Inert:
        return super().__new__(cls)

    def __setstate__(self, _: object) -> None:
        pass


def read_weights(folder: Path, names: Collection[str], *, trust_pickle: bool = False) -> Stored:
    """The files are mapped, so that only what is used is read. Those from before PyTorch 1.6 cannot be."""
    weights: dict[str, Any] = {}
    bare, notes = True, []
    for path in (folder / name for name in _in_use(folder, names)):
        if path.suffix == ".safetensors":
            weights |= load_file(path)
            continue
        content = _unpickle(path, trust_pickle)
        found, where = _state_dict(content, path)
        weights |= found
        bare = bare and found is content
        notes += where
    return Stored(weights, bare, list(dict.fromkeys(notes)))


def is_trained(name: str, value: object) -> bool:
    """Whether a saved value may be a trained weight. A file does not tell those from buffers of floats."""
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    return not (value.ndim <= 1 and OF_THE_LOSS.search(name))


def write_weights(tensors: dict[str, Any], folder: Path) -> None:
    seen, apart = set(), {}
    for name, tensor in tensors.items():  # safetensors refuses tensors that share memory, as tied ones do.
        memory = tensor.untyped_storage().data_ptr()
        apart[name] = (tensor.detach().clone() if memory in seen else tensor.detach()).contiguous()
        seen.add(memory)
    save_file(apart, folder / "model.safetensors", metadata={"format": "pt"})


def _in_use(folder: Path, names: Collection[str]) -> list[str]:
    """A folder that was saved into twice may hold old shards, which its index does not list."""
    index = next((name for name in names if name.endswith(".json")), None)
    return sorted(set(read_json(folder / index).get("weight_map", {}).values())) if index else list(names)


def _unpickle(path: Path, trusted: bool) -> Any:
    is_archive = zipfile.is_zipfile(path)
    try:
        others = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else []
        with torch.serialization.safe_globals([(_Inert, name) for name in others]):
            return torch.load(path, map_location="cpu", weights_only=not trusted, mmap=is_archive)
    except (ImportError, AttributeError) as error:
        raise BadInput(
            f"{path} needs the code that saved it ({first_line(error)}). "
            "Put that code on PYTHONPATH, or save model.state_dict() in the file."
        ) from None
    except (PermissionError, MemoryError):
        raise
    except Exception as error:
        with path.open("rb") as file:
            is_pickle = is_archive or file.read(1) == pickle.PROTO
        if is_pickle and not trusted and isinstance(error, pickle.UnpicklingError):
            raise BadInput(f"{path} holds objects that could run code when it is read. {TRUST}") from None
        raise BadInput(
            f"{path} is cut off, or is not a state dict that torch.save() wrote ({first_line(error)}). "
            "Wait until it is fully written, or save model.state_dict() in it."
        ) from None


def _state_dict(content: Any, path: Path) -> tuple[dict[str, Any], list[str]]:
    if isinstance(content, nn.Module):
        return content.state_dict(), ["The weights were taken from a pickled model."]
    if _holds_weights(content):
        return content, []
    entries = content.items() if isinstance(content, Mapping) else ()
    holders = {key: value for key, value in entries if isinstance(value, nn.Module) or _holds_weights(value)}
    chosen = [key for key in USUAL_ENTRIES if key in holders][:1] or list(holders)
    if len(chosen) > 1:
        raise BadInput(
            f"{path} has weights under both '{chosen[0]}' and '{chosen[1]}'. "
            "Save the ones to release in a file of their own."
        )
    if not chosen:
        if isinstance(content, _Inert) or any(isinstance(value, _Inert) for _, value in entries):
            raise BadInput(f"{path} holds a pickled object, and reading it would run code. {TRUST}")
        raise BadInput(f"{path} holds no state dict. Give a file in which model.state_dict() was saved.")
    weights = _state_dict(holders[chosen[0]], path)[0]
    for key, value in entries:
        if key != chosen[0] and _is_another_part(str(key), value, weights):
            raise BadInput(
                f"{path} has trained weights under '{key}', beside those under '{chosen[0]}'. If the model "
                "needs both, ship it with --factory. If not, save the ones to release in a file of their own."
            )
    others = "".join(f", not from its '{key}'" for key in holders if key != chosen[0])
    note = f"The weights were taken from the file's '{chosen[0]}' entry{others}."
    return weights, [note]


def _is_another_part(key: str, value: object, weights: dict[str, Any]) -> bool:
    """Such as a head that was saved apart. A copy of the model, as its moving average is, is none."""
    if isinstance(value, nn.Parameter):
        return is_trained(key, value)
    state = value.state_dict() if isinstance(value, nn.Module) else value
    return isinstance(state, Mapping) and any(
        str(name).rpartition(".")[2] == "weight"
        and is_trained(f"{key}.{name}", tensor)
        and not any(
            f".{name}".endswith(f".{own}") or (own.endswith(f".{name}") and "." in name) for own in weights
        )
        for name, tensor in state.items()
    )


def _holds_weights(content: object) -> bool:
    """A training checkpoint may have a tensor at its top too, such as the loss, but no weight."""
    return isinstance(content, dict) and any(
        isinstance(name, str) and "." in name and isinstance(value, Tensor) for name, value in content.items()
    )
