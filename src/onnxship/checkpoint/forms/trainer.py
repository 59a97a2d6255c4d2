"""The output folder of transformers' Trainer: a final model, numbered checkpoints, or both."""

import pickletools
import re
import zipfile
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from operator import getitem
from pathlib import Path, PureWindowsPath
from typing import Any

from onnxship.checkpoint.origin import Origin
from onnxship.checkpoint.weights import check_whole
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.manifest import README
from onnxship.core.model_files import ADAPTER_CONFIG, list_folder, model_files, read_json

CHECKPOINT = re.compile(r"checkpoint-(\d+)")
STATE, ARGUMENTS = "trainer_state.json", "training_args.bin"
State = dict[str, Any]


def choose_checkpoint(found: Origin, *, allow_unfinished: bool) -> Origin:
    """The final model. Without one, the best checkpoint of a finished run, or else its last."""
    if found.folder is None or found.named:
        return found
    numbered = [path for path in found.folder.iterdir() if CHECKPOINT.fullmatch(path.name) and path.is_dir()]
    numbered.sort(key=_step)
    if not numbered:
        return found
    if _has_final_model(found.folder, model_files(found.files)):
        return found.noting("The Trainer folder has a final model, which was taken and not a checkpoint.")

    # The Trainer writes its state last. Where no checkpoint has one, something else wrote them.
    needs_state = any((path / STATE).exists() for path in numbered)
    complete = [path for path in numbered if _is_complete(path, needs_state)]
    if not complete:
        raise BadInput(
            f"{found} has no final model, and none of its {len(numbered)} checkpoints is complete. "
            "Wait until one is written, or copy it again."
        )
    state = _latest_state(found.folder, complete[-1])
    chosen, reason = _choose(complete, numbered, state)
    notes = [f"The Trainer folder has no final model, so {chosen.name} was taken: {reason}."]
    if doubt := _why_unfinished(state, chosen):
        if not allow_unfinished:
            raise BadInput(
                f"{found} has no final model, and its training may still be running: {doubt}. Wait for its "
                f"end, and have the script call trainer.save_model(). To ship it as it is, name {chosen} "
                "as the source, or pass --allow unfinished."
            )
        notes.append(f"The training may not have finished: {doubt}.")
    return Origin.of_folder(chosen, found.name, found.revision).noting(*notes)


def output_folder(found: Origin) -> Origin | None:
    """The folder around a numbered checkpoint, where a script may have saved the tokenizer once for all."""
    if found.folder and CHECKPOINT.fullmatch(found.folder.name):
        return Origin.of_folder(found.folder.parent, "the Trainer folder")
    return None


def is_finished(state: State, *, stops_on_sigterm: bool) -> bool:
    """Whether the run reached its last step, or was stopped early on purpose.

    With `enable_jit_checkpoint`, a run that is preempted ends just as one that a callback stops.
    """
    if state.get("max_steps") and state.get("global_step", 0) >= state["max_steps"]:
        return True
    waited = _of_callback(state, "EarlyStoppingCallback", "attributes", "early_stopping_patience_counter")
    patience = _of_callback(state, "EarlyStoppingCallback", "args", "early_stopping_patience")
    if waited and patience and waited >= patience:
        return True
    was_stopped = _of_callback(state, "TrainerControl", "args", "should_training_stop")
    has_summary = any("train_runtime" in entry for entry in state.get("log_history") or [])
    return bool(was_stopped or has_summary) and not stops_on_sigterm


def _has_final_model(folder: Path, weights: list[str]) -> bool:
    """With `push_to_hub`, the Trainer copies each checkpoint here. Only the final model gets a card."""
    if not weights or not _is_switched_on("push_to_hub", folder):
        return bool(weights)
    card = folder / README
    return card.exists() and card.stat().st_mtime >= (folder / weights[0]).stat().st_mtime


def _is_switched_on(argument: str, folder: Path) -> bool:
    """The Trainer's arguments are a pickle, whose instructions are only listed here and never run."""
    with (
        suppress(OSError, ValueError, StopIteration, zipfile.BadZipFile),
        zipfile.ZipFile(folder / ARGUMENTS) as saved,
    ):
        pickled = saved.read(next(name for name in saved.namelist() if name.endswith("data.pkl")))
        values = (
            value or code.name for code, value, _ in pickletools.genops(pickled) if "PUT" not in code.name
        )
        return (argument, "NEWTRUE") in pairwise(values)
    return False


def _latest_state(folder: Path, newest: Path) -> State:
    """The state that `save_state()` left beside the checkpoints, if it is their run's. Else the newest's."""
    final, last = read_json(folder / STATE), read_json(newest / STATE)
    return final if final.get("global_step", -1) >= _step(newest) and _continues(final, last) else last


def _choose(complete: list[Path], numbered: list[Path], state: State) -> tuple[Path, str]:
    # The path is the training machine's, so only its last part counts.
    best = PureWindowsPath(str(state.get("best_model_checkpoint") or "")).name
    for path in complete:
        if path.name == best:
            return path, f"{STATE} names it as the best"
    reason = "it is the newest" if complete[-1] == numbered[-1] else "it is the newest that is complete"
    if best:
        return complete[-1], f"{reason}, and the best one, {best}, is missing or incomplete"
    return complete[-1], f"{reason}, and none is marked as the best"


def _why_unfinished(state: State, chosen: Path) -> str | None:
    if not _continues(state, read_json(chosen / STATE)):
        return f"another run has written over {chosen.name}"
    if is_finished(state, stops_on_sigterm=_is_switched_on("enable_jit_checkpoint", chosen)):
        return None
    if last := state.get("max_steps"):
        return f"it is at step {state.get('global_step')} of {last}"
    return f"no {STATE} says how many steps it takes"


def _of_callback(state: State, *keys: str) -> Any:
    with suppress(KeyError, TypeError):
        return reduce(getitem, keys, state["stateful_callbacks"])
    return None


def _continues(later: State, earlier: State) -> bool:
    """Whether both are states of one run, whose log only grows. It may hold NaN, which `==` would fail on."""
    log = earlier.get("log_history") or []
    return hash_value(log) == hash_value((later.get("log_history") or [])[: len(log)])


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
