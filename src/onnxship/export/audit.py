"""Refusing a model before the export's long work: for its weights, its budget, or its size."""

import math
import shutil
from collections import ChainMap
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.rows import rows_of
from onnxship.checkpoint.weights import stored_tensors
from onnxship.core import progress
from onnxship.core.errors import BadInput, OutsideFault
from onnxship.core.home import home
from onnxship.core.model_files import read_json
from onnxship.core.store import Entry, remembered, run_step
from onnxship.gate.budget import check_budget
from onnxship.gate.measures.outputs import Outputs
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import open_task
from onnxship.settings import Settings

# Each step holds the fp32 weights once, beside the libraries and what it computes.
COPIES_IN_MEMORY = 1.1
# The traced graph and the export's copy, the cleaned one in two forms, and the verified one.
COPIES_IN_THE_STORE = 5
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Audit(Entry):
    """Marks weights as checked."""


def audit(checkpoint: Checkpoint, settings: Settings) -> None:
    """The checks that only torch can make. Its import takes seconds, so each is made only for a reason."""
    with checkpoint.blaming_changes():
        if checkpoint.kind == "pretrained":
            own = TaskSettings.of(settings)
            run_step(Audit, _check_weights, checkpoint, own, force=settings.force, quiet=True)
        if checkpoint.kind == "factory":
            try:
                check_budget(settings.budget, Outputs().limits)
            except BadInput:  # The budget may name one of the factory's own metrics.
                find = partial(_factory_limits, checkpoint)
                check_budget(settings.budget, remembered(checkpoint.digest, find, force=settings.force))


def _check_weights(folder: Path, checkpoint: Checkpoint, settings: TaskSettings) -> Audit:
    """A weight that is missing or NaN matters only if it reaches an output. The export checks that too."""
    task = open_task(checkpoint.files, settings)
    tensors = stored_tensors(checkpoint.folder, checkpoint.weights)
    words = task.head.weight_names
    has_head = not words or any(word in tensor.name for tensor in tensors for word in words)
    if not (tensors and has_head and all(tensor.is_finite() for tensor in tensors)):
        progress.report("checking which weights reach the outputs")
        from onnxship.export.whole_model import load_networks

        load_networks(task, rows_of(task), folder)
    return Audit()


def _factory_limits(checkpoint: Checkpoint) -> dict[str, Any]:
    from onnxship.export.factory.building import build_graphs, measure_of

    return dict(ChainMap(*(measure_of(graph).limits for graph in build_graphs(checkpoint.files).values())))


def check_room(checkpoint: Checkpoint) -> None:
    """The amounts are the least that any run needs. Its peak is higher."""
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
