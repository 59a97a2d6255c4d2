"""Pinning a model that transformers saved, with its task and its rows."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxship.checkpoint.forms.adapter import is_adapter, merge_adapter
from onnxship.checkpoint.forms.assembly import with_processor
from onnxship.checkpoint.forms.state_dict import rewrite_state_dict
from onnxship.checkpoint.forms.static_table import rewrite_static_table
from onnxship.checkpoint.forms.trainer import choose_checkpoint
from onnxship.checkpoint.origin import Origin, locate, untrusted_code
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.rows import rows_of
from onnxship.checkpoint.weights import check_whole, refuse_quantized
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import fingerprint
from onnxship.core.manifest import README, Evidence, Source
from onnxship.core.model_files import CONFIGS, matching, read_json, weight_files
from onnxship.gate.budget import check_budget
from onnxship.hub.readme import read_front_matter
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import NoTask, choice_notes, open_task
from onnxship.pipelines.selection import Selection
from onnxship.pipelines.text_embeddings import TextEmbeddings
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles

MODULE_OF_A_CLASS = re.compile(r'(\w+)\.\w+"')
RELATIVE_IMPORT = re.compile(r"from\s+\.(\w*)\s+import\s+(\([^)]*|.*)")


@dataclass(frozen=True)
class SavedModel:
    origin: Origin
    folder: Path
    weights: list[str]
    companions: list[str]

    @classmethod
    def open(cls, settings: Settings) -> SavedModel:
        """Fetch every file but the weights, so that bad input is refused before the long download."""
        origin = open_source(settings)
        weights = weight_files(origin.files)
        if "config.json" not in origin.files or not weights:
            missing = (
                "model.safetensors or pytorch_model.bin" if "config.json" in origin.files else "config.json"
            )
            raise BadInput(f"{settings.source} has no {missing}. Give a folder that save_pretrained() wrote.")
        companions = origin.companions()
        folder = origin.fetch([*companions, *matching(origin.files, ["README.md"])])
        if _needs_own_code(folder, settings):
            companions += named_code(origin.fetch(matching(origin.files, ["*.py"]) or companions))
        return cls(origin, folder, weights, companions)

    def checkpoint(
        self, settings: Settings, task: str, evidence: Evidence, notes: Sequence[str] = ()
    ) -> Checkpoint:
        origin, folder = self.origin, self.folder
        content = fingerprint(folder, [*self.companions, *self.weights])
        return Checkpoint(
            kind="part" if settings.part else "pretrained",
            files=UserFiles.of(settings, folder),
            source=describe_source(folder, origin.name, origin.revision, content),
            task=task,
            weights=self.weights,
            companions=self.companions,
            evidence=evidence,
            fingerprints={
                "weights": fingerprint(folder, self.weights),
                "tokenizer": fingerprint(folder, self.companions),
                "data": evidence.fingerprint,
            },
            notes=[*origin.notes, *notes],
        )


@dataclass(frozen=True)
class Preview:
    """What is known of a source before its weights are read. A factory's has no `saved` model."""

    saved: SavedModel | None = None
    rows: tuple[HubTask, Selection] | None = None


Look = Callable[[Preview], None]
"""Is shown the preview before any long download, which it can stop by raising."""


def pin(settings: Settings, look: Look) -> Checkpoint:
    saved = SavedModel.open(settings)
    try:
        task, selection = task_and_rows(saved.folder, saved.companions, settings)
    except NoTask:
        from onnxship.checkpoint.forms.own_class import own_class, refuse_own_head

        if own_class(read_json(saved.folder / "config.json")):
            check_whole(saved.origin.fetch(saved.weights), saved.weights)
            refuse_own_head(UserFiles.of(settings, saved.folder))
        raise

    look(Preview(saved, (task, selection)))
    progress.report("reading the weights" if settings.is_local else "fetching the weights")
    saved.origin.fetch(saved.weights)
    check_whole(saved.folder, saved.weights)
    return saved.checkpoint(settings, task.name, selection.evidence, [*choice_notes(task), *selection.notes])


def task_and_rows(folder: Path, companions: list[str], settings: Settings) -> tuple[HubTask, Selection]:
    """All that can be checked without the weights."""
    task = open_task(UserFiles.of(settings, folder), TaskSettings.of(settings))
    task.check_files(companions)
    check_budget(settings.budget, task.measure.limits)
    progress.report("reading the samples")
    return task, rows_of(task)


def _needs_own_code(folder: Path, settings: Settings) -> bool:
    naming = [name for name in CONFIGS if read_json(folder / name).get("auto_map")]
    if naming and not settings.trust_remote_code:
        raise untrusted_code(settings.source, naming[0])
    return bool(naming)


def named_code(folder: Path) -> list[str]:
    """The files that auto_map names, and what they import. A training script beside them stays there."""
    auto_maps = json.dumps([read_json(folder / name).get("auto_map") for name in CONFIGS])
    waiting, found = MODULE_OF_A_CLASS.findall(auto_maps), set()
    while waiting:
        name = f"{waiting.pop()}.py"
        if name in found or not (folder / name).is_file():
            continue
        found.add(name)
        for module, imported in RELATIVE_IMPORT.findall((folder / name).read_text(errors="replace")):
            waiting += [module] if module else re.findall(r"\w+", imported)
    return sorted(found)


def describe_source(folder: Path, name: str, revision: str | None, content: str) -> Source:
    """With the licence that the checkpoint's card declares."""
    try:
        card = read_front_matter((folder / README).read_text(encoding="utf-8", errors="replace"))
    except OSError:
        card = {}
    declared = {key: value for key in ("license", "license_name", "license_link") if (value := card.get(key))}
    terms = {key: str(value[0] if isinstance(value, list) else value) for key, value in declared.items()}
    if revision and (link := terms.get("license_link")) and "://" not in link:  # A file of the source's repo.
        terms["license_link"] = f"https://huggingface.co/{name}/blob/{revision}/{link}"
    return Source(name=name, revision=revision, fingerprint=content, **terms)


def open_source(settings: Settings) -> Origin:
    """A plain checkpoint is used where it lies. Any other form is written into the store as a plain one."""
    source = locate(settings.source, settings.revision)
    found = choose_checkpoint(source, allow_unfinished="unfinished" in settings.allow)
    _refuse_setfit(found, settings)
    if static := rewrite_static_table(found, settings):
        return static
    refuse_quantized(found)
    if is_adapter(found, settings):
        return merge_adapter(found, settings)
    return rewrite_state_dict(found, settings) or with_processor(found, settings)


def _refuse_setfit(origin: Origin, settings: Settings) -> None:
    """The folder looks like an embedder's, but its answers are labels. The pickle is never opened."""
    embeddings_alone = settings.part or settings.task in (TextEmbeddings.name, *TextEmbeddings.aliases)
    if matching(origin.files, ["model_head.pkl", "config_setfit.json"]) and not embeddings_alone:
        raise BadInput(
            f"{settings.source} is a SetFit classifier, and onnxship cannot put its head (model_head.pkl) "
            "into the graph. To ship its embedder alone, and run the head on those vectors yourself, "
            f"pass --task {TextEmbeddings.name}."
        )
