"""The output folder of transformers' Trainer: a final model, numbered checkpoints, or both."""

import re
from pathlib import Path, PureWindowsPath

from onnxship.checkpoint.origin import Origin
from onnxship.checkpoint.weights import check_whole
from onnxship.core.errors import BadInput
from onnxship.core.model_files import ADAPTER_CONFIG, list_folder, model_files, read_json

CHECKPOINT = re.compile(r"checkpoint-(\d+)")
STATE = "trainer_state.json"


def choose_checkpoint(found: Origin) -> Origin:
    """The final model, else the best checkpoint, else the newest complete one."""
    if found.folder is None or found.named:
        return found
    numbered = [path for path in found.folder.iterdir() if CHECKPOINT.fullmatch(path.name) and path.is_dir()]
    numbered.sort(key=_step)
    if not numbered:
        return found
    if model_files(found.files):
        return found.noting("The Trainer folder has a final model, which was taken and not a checkpoint.")

    # The Trainer writes its state last. Where no checkpoint has one, something else wrote them.
    needs_state = any((path / STATE).exists() for path in numbered)
    complete = [path for path in numbered if _is_complete(path, needs_state)]
    if not complete:
        raise BadInput(
            f"{found} has no final model, and none of its {len(numbered)} checkpoints is complete. "
            "Wait until one is written, or copy it again."
        )
    chosen, reason = _choose(complete, numbered)
    origin = Origin.of_folder(chosen, found.name, found.revision)
    return origin.noting(f"The Trainer folder has no final model, so {chosen.name} was taken: {reason}.")


def output_folder(found: Origin) -> Origin | None:
    """The folder around a numbered checkpoint, where a script may have saved the tokenizer once for all."""
    if found.folder and CHECKPOINT.fullmatch(found.folder.name):
        return Origin.of_folder(found.folder.parent, "the Trainer folder")
    return None


def _choose(complete: list[Path], numbered: list[Path]) -> tuple[Path, str]:
    # The path is the training machine's, so only its last part counts.
    best = PureWindowsPath(str(read_json(complete[-1] / STATE).get("best_model_checkpoint") or "")).name
    for path in complete:
        if path.name == best:
            return path, f"{STATE} names it as the best"
    reason = "it is the newest" if complete[-1] == numbered[-1] else "it is the newest that is complete"
    if best:
        return complete[-1], f"{reason}, and the best one, {best}, is missing or incomplete"
    return complete[-1], f"{reason}, and none is marked as the best"


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_complete(checkpoint: Path, needs_state: bool) -> bool:
    try:
        names = list_folder(checkpoint)
        check_whole(checkpoint, model_files(names))
        configs = [read_json(checkpoint / name) for name in ("config.json", ADAPTER_CONFIG)]
        has_state = bool(read_json(checkpoint / STATE))
    except (BadInput, FileNotFoundError):  # The Trainer deletes old checkpoints as it goes.
        return False
    return bool(model_files(names)) and any(configs) and (has_state or not needs_state)
