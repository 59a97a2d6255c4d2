"""Pin the checkpoint's files, and refuse now whatever would only fail later."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnxship import progress
from onnxship.checkpoint.files import CONFIGS, companion_files, matching, read_json, weight_files
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.source import declared_license, open_source
from onnxship.checkpoint.weights import check_whole, stored_tensors
from onnxship.data.selection import Selection, select_samples
from onnxship.errors import BadInput
from onnxship.gate.budget import check_budget
from onnxship.hashing import hash_file, hash_value
from onnxship.manifest import Source
from onnxship.settings import Settings
from onnxship.store import Entry, cached
from onnxship.task_types import open_task
from onnxship.task_types.base import TaskType


class Audit(Entry):
    """Marks weights as checked."""


def load_checkpoint(settings: Settings) -> Checkpoint:
    origin = open_source(settings)
    weights = weight_files(origin.files)
    if "config.json" not in origin.files or not weights:
        missing = "model.safetensors or pytorch_model.bin" if "config.json" in origin.files else "config.json"
        raise BadInput(f"{settings.source} has no {missing}. Give a folder that save_pretrained() wrote.")

    companions = companion_files(origin.files, with_code=False)
    folder = origin.fetch([*companions, *matching(origin.files, ["README.md"])])
    if _needs_own_code(folder, settings):
        companions = companion_files(origin.files, with_code=True)
    task = open_task(folder, settings)
    task.check_files(companions)
    check_budget(settings.budget, task.measure.limits)
    progress.report("reading the samples")
    selection = select_samples(task, settings)

    progress.report("reading the weights" if settings.is_local else "fetching the weights")
    origin.fetch([*companions, *weights])
    check_whole(folder, weights)
    content = fingerprint(folder, [*companions, *weights])
    cached(Audit, [content, task.name], lambda _: _audit(task, weights, selection), quiet=True)
    return Checkpoint(
        folder=folder,
        source=Source(
            name=origin.name, revision=origin.revision, license=declared_license(folder), fingerprint=content
        ),
        task=task.name,
        weights=weights,
        companions=companions,
        evidence=selection.evidence,
        fingerprints={
            "weights": fingerprint(folder, weights),
            "tokenizer": fingerprint(folder, companions),
            "data": selection.evidence.fingerprint,
            "settings": hash_value(settings.recorded),
        },
        notes=list(origin.notes),
    )


def fingerprint(folder: Path, names: Iterable[str]) -> str:
    return hash_value({name: hash_file(folder / name) for name in names})


def _needs_own_code(folder: Path, settings: Settings) -> bool:
    naming = [name for name in CONFIGS if read_json(folder / name).get("auto_map")]
    if naming and not settings.trust_remote_code:
        raise BadInput(
            f"{settings.source} comes with its own Python code (see auto_map in {naming[0]}). "
            "Read that code, and pass --trust-remote-code to let it run."
        )
    return bool(naming)


def _audit(task: TaskType[Any], weights: list[str], selection: Selection) -> Audit:
    """Only torch can tell whether a weight matters, and the export asks it anyway.

    Importing it takes seconds, so it is asked this early only if the files give a reason.
    """
    tensors = stored_tensors(task.folder, weights)
    has_head = not task.head or any(word in tensor.name for tensor in tensors for word in task.head)
    if not (tensors and has_head and all(tensor.is_finite() for tensor in tensors)):
        from onnxship.export.pretrained import pretrained_network

        progress.report("checking which weights reach the outputs")
        pretrained_network(task, selection)
    return Audit()
