"""Refusing a model that cannot fit on this machine, before the first of its weights is loaded.

The amounts are the least that any run needs. Its peak is higher.
"""

import math
import shutil
from pathlib import Path

import psutil

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.weights import stored_tensors
from onnxship.core.errors import OutsideFault
from onnxship.core.home import home
from onnxship.core.model_files import read_json

# Each step holds the fp32 weights once, beside the libraries and what it computes.
COPIES_IN_MEMORY = 1.1
# The traced graph and the export's copy, the cleaned one in two forms, and the verified one.
COPIES_IN_THE_STORE = 5
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_room(checkpoint: Checkpoint) -> None:
    if checkpoint.task == "text-generation" and "text_config" in read_json(checkpoint.folder / "config.json"):
        return  # Only the language model is exported, and the files do not say which weights are its own.
    size = _fp32_bytes(checkpoint)
    model = f"{checkpoint.files.source} has {_gigabytes(size)} of weights in fp32"
    if (needed := COPIES_IN_MEMORY * size) > (memory := _memory()):
        raise OutsideFault(
            f"{model}, and needs at least {_gigabytes(needed)} of memory. This machine has "
            f"{_gigabytes(memory)}. Use a larger one, or ship only a --part."
        )
    if (needed := COPIES_IN_THE_STORE * size) > (free := shutil.disk_usage(home()).free):
        raise OutsideFault(
            f"{model}, and needs at least {_gigabytes(needed)} in {home()}, where {_gigabytes(free)} are "
            "free. Run `onnxship prune`, or point ONNXSHIP_HOME at a larger disk."
        )


def _fp32_bytes(checkpoint: Checkpoint) -> int:
    """A pickle's tensors cannot be counted without loading it, and take at least its own size."""
    tensors = stored_tensors(checkpoint.folder, checkpoint.weights)
    counted = sum(4 * math.prod(it.shape) for it in tensors if it.dtype.startswith(("F", "BF")))
    return counted or sum((checkpoint.folder / name).stat().st_size for name in checkpoint.weights)


def _memory() -> int:
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    whole = psutil.virtual_memory().total
    return (min(whole, int(limit)) if limit.isdigit() else whole) + psutil.swap_memory().total


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:.3g} GB"
