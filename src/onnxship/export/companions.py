"""The config, tokenizer and processor files that go into a release."""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.model_files import CONFIGS, read_json
from onnxship.pipelines.base.hub_task import HubTask, Sample


def copy_companions(folder: Path, names: Iterable[str], target: Path) -> None:
    """Copy them as they are, so that the libraries that read the checkpoint also read the release."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)
        config = read_json(target / name) if name in CONFIGS else {}
        if (clean := _without_paths(config)) != config:
            (target / name).write_text(
                json.dumps(clean, indent=2, ensure_ascii=False) + "\n", encoding="utf-8"
            )


def check_companions(task: HubTask[Any], target: Path, samples: Sequence[Sample[Any]]) -> None:
    """The copies alone must turn raw input into the same tensors as the checkpoint."""
    settings = task.settings.model_copy(update={"max_length": task.max_length})
    copy = type(task)(task.files.model_copy(update={"folder": target}), settings)
    for sample in samples:
        ours, theirs = copy.encode([sample]).tensors, task.encode([sample]).tensors
        if ours.keys() != theirs.keys() or not all(np.array_equal(ours[name], theirs[name]) for name in ours):
            raise BadInput(
                f"The tokenizer or processor of {task.files.source} needs files other than the "
                "usual ones. Load it and save it into the checkpoint with save_pretrained()."
            )


def _without_paths(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_paths(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _is_path(key, value)
    }


def _is_path(key: str, value: object) -> bool:
    if key.endswith("name_or_path"):
        return True
    names_a_place = key.endswith(("_file", "_path", "_dir", "_folder"))
    return names_a_place and isinstance(value, str) and bool(PureWindowsPath(value).anchor or "/" in value)
