"""The class and the config that a set of weights belongs to, when only a base model's config is at hand."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from onnxship.checkpoint.forms.assembly import RewriteSettings
from onnxship.checkpoint.forms.keys import WRAPPERS, Unwrapped, unwrap
from onnxship.checkpoint.forms.leftovers import lost_weights, no_place
from onnxship.checkpoint.forms.tensors import is_trained
from onnxship.checkpoint.origin import Origin, untrusted_code
from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.model_files import read_json, saved_class
from onnxship.pipelines.registry import TASKS, task_named

Shapes = Mapping[str, Sequence[int]]


@dataclass
class Architecture:
    model_class: Any
    config: Any
    saved: dict[str, Any]
    """config.json as it will be written: the base's own, with as few changes as can be."""
    trust_remote_code: bool
    notes: list[str] = field(default_factory=list)
    same_kind: bool = True
    """Whether the base was saved for the same task."""
    same_vocabulary: bool = True
    asked: str | None = None
    """The auto class of the task or the class that was asked for. None if the config alone chose it."""

    @classmethod
    def of(
        cls, path: Path, owner: Origin, task: str | None, settings: RewriteSettings, hint: str = ""
    ) -> Architecture:
        """The class for `task`; without one the class called `hint`, or else the one that `path` names."""
        saved = read_json(path)
        if saved.get("auto_map") and not settings.trust_remote_code:
            raise untrusted_code(owner, "config.json")
        before = saved_class(saved)
        name = hint or before
        kind = task_named(task, saved) if task else None
        if not (kind or name):
            raise BadInput(
                f"The config of {owner} names no architecture. Say what the model does with --task."
            )
        keeps_class = kind is None or kind.fits(name)
        auto = kind.auto_model if kind else _auto_model(saved.get("auto_map") or {}, name)
        trust = {"trust_remote_code": settings.trust_remote_code}
        with blaming_input(
            f"transformers cannot build a {task or name} model from the config of {owner}",
            "Check --base and --task. For a class of your own, use --factory.",
        ):
            place = path.parent if path.name == "config.json" else path  # Remote code is found by the folder.
            config = transformers.AutoConfig.from_pretrained(place, local_files_only=True, **trust)
            if keeps_class and auto not in (saved.get("auto_map") or {}):
                model_class = getattr(transformers, name)
            else:
                with torch.device("meta"):
                    hollow = getattr(transformers, auto).from_config(copy.deepcopy(config), **trust)
                model_class = type(hollow)
        saved["architectures"] = [name if keeps_class else model_class.__name__]
        same_kind, asked = saved["architectures"] == [before], auto if kind or hint else None
        return cls(model_class, config, saved, settings.trust_remote_code, same_kind=same_kind, asked=asked)

    def shapes(self, **changes: int) -> dict[str, Sequence[int]]:
        config = copy.deepcopy(self.config)
        for name, value in changes.items():
            setattr(config, name, value)
        with torch.device("meta"):
            return {name: tensor.shape for name, tensor in self.model_class(config).state_dict().items()}

    def fit(self, stored: Shapes) -> None:
        """Take the number of classes and of tokens from the weights, since fine-tuning changes both."""
        if classes := self._stored_size("num_labels", stored):
            self.config.num_labels, self.config.problem_type = classes, None
            labels = {str(index): f"LABEL_{index}" for index in range(classes)}
            for stale in ("label2id", "num_labels", "_num_labels", "problem_type"):
                self.saved.pop(stale, None)
            self.saved["id2label"] = labels
            self.notes.append(f"The head has {classes} outputs, whose names the config does not give.")
        if tokens := self._stored_size("vocab_size", stored):
            self.config.vocab_size = self.saved["vocab_size"] = tokens
            self.same_vocabulary = False
            self.notes.append(f"The vocabulary size, {tokens}, was taken from the weights.")

    def load(self, folder: Path, owner: Origin, dtype: str) -> tuple[Any, set[str]]:
        """The model with the weights in `folder`, and the names of those that it did not find there."""
        with blaming_input(f"transformers cannot load the weights of {owner}", "Check --base and --task."):
            model, report = self.model_class.from_pretrained(
                folder,
                config=self.config,
                dtype=dtype,
                local_files_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        unused = report["unexpected_keys"]
        if lost := lost_weights(folder, model, unused, asked=self.asked, trust=self.trust_remote_code):
            raise no_place(owner, lost, type(model).__name__)
        return model, {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}

    def write(self, folder: Path) -> None:
        text = json.dumps(self.saved, indent=2, ensure_ascii=False, sort_keys=True)
        (folder / "config.json").write_text(f"{text}\n", encoding="utf-8")

    def _stored_size(self, setting: str, stored: Shapes) -> int | None:
        """The setting's value in the weights if it differs, read off the axes that grow with it."""
        now = getattr(self.config, setting, None)
        if not isinstance(now, int):
            return None
        before, after = self.shapes(), self.shapes(**{setting: now + 1})
        sizes = {
            size
            for name in stored.keys() & before.keys()
            for size, old, new in zip(stored[name], before[name], after[name], strict=False)
            if (old, new) == (now, now + 1)
        }
        return sizes.pop() if len(sizes) == 1 and now not in sizes else None


def _auto_model(auto_map: dict[str, Any], name: str) -> str:
    """The auto class through which a checkpoint's own code gives the class called `name`."""
    named = [auto for auto, own in auto_map.items() if str(own).endswith(f".{name}")]
    fitting = [kind.auto_model for kind in TASKS if kind.fits(name) and kind.auto_model in auto_map]
    return next(iter(named + fitting), "")


def own_tensors(
    weights: dict[str, Any], architecture: Architecture, found: Origin
) -> tuple[dict[str, Any], list[str]]:
    """The model's tensors under its own names, and notes on what that took."""
    tensors = {name: value for name, value in weights.items() if hasattr(value, "is_floating_point")}
    model, expected = architecture.model_class.__name__, set(architecture.shapes())
    body = f"{architecture.model_class.base_model_prefix}."
    # transformers loads a body's weights into a model with a head, and the other way round.
    has_head = any(name.startswith(body) for name in expected)
    expected |= {name.removeprefix(body) if has_head else body + name for name in expected}
    unwrapped = unwrap(tensors, expected)
    if unwrapped.rival is not None:
        raise BadInput(
            f"{found} holds two models, behind '{unwrapped.prefix}' and '{unwrapped.rival}'. "
            "Save the state dict of the one to release in a file of its own."
        )
    if not expected.intersection(unwrapped.names.values()):
        raise BadInput(
            f"None of the weights in {found}, such as {next(iter(weights), 'any')}, belongs to a {model}. "
            "Check --base and --task. For a network of your own, use --factory."
        )
    if any("lora_A" in name for name in tensors):
        raise BadInput(
            f"{found} holds LoRA weights without their adapter_config.json, so they cannot be merged. "
            "Save the PEFT model with save_pretrained(), and give that folder."
        )
    outside = [name for name in tensors if name not in unwrapped.names]
    if layers := [name for name in outside if is_trained(name, tensors[name])]:
        raise no_place(found, layers, model)
    if len(set(unwrapped.names.values())) < len(unwrapped.names):
        raise BadInput(f"{found} holds some weights twice, with and without a wrapper. Save only one model.")
    notes = _renaming_notes(unwrapped)
    if outside:
        notes.append(f"Left out as no part of the model: {', '.join(outside[:4])}.")
    return {own: tensors[name] for name, own in unwrapped.names.items()}, notes


def _renaming_notes(unwrapped: Unwrapped) -> list[str]:
    changed = [name for name, own in unwrapped.names.items() if name != own]
    if not changed:
        return []
    wrappers = {part for name in changed for part in name.split(".")} & WRAPPERS
    removed = [unwrapped.prefix] if unwrapped.prefix else []
    removed += [f"{wrapper}." for wrapper in sorted(wrappers)]
    quoted = " and ".join(f"'{part}'" for part in removed or ["module."])
    return [f"Removed {quoted} from the names of the weights."]
