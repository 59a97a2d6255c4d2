"""Putting a plain checkpoint together in the store, from files that lie in several places."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnxship.checkpoint.forms.trainer import output_folder
from onnxship.checkpoint.origin import Origin, locate
from onnxship.checkpoint.weights import check_whole
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file
from onnxship.core.model_files import (
    EXTRACTOR_FILES,
    LICENSE_FILES,
    TOKENIZER_FILES,
    matching,
    tokenizer_files,
    weight_files,
)
from onnxship.core.store import Entry, cached
from onnxship.settings import Settings
from onnxship.settings.records import StepSettings

Files = dict[str, Path]
"""Where each file of the checkpoint comes from, by its name there."""
KINDS = {"tokenizer": (*TOKENIZER_FILES, "tokenizer_config.json"), "processor": EXTRACTOR_FILES}


class RewriteSettings(StepSettings):
    task: str | None
    trust_remote_code: bool
    trust_pickle: bool


class Plain(Entry):
    """A checkpoint as save_pretrained() would have written it. It has no files if none was needed."""

    notes: list[str] = []  # noqa: RUF012


@dataclass
class Companions:
    """All but the config and the weights. Each kind comes whole from the first place that has it."""

    files: Files = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """One for each kind that is not the checkpoint's own."""
    tokenizer_lender: Origin | None = None
    """The base, if the tokenizer is the base's."""
    modules: Files = field(default_factory=dict)
    """The base's sentence-transformers modules, which apply only if the task is still the same."""

    @classmethod
    def gather(cls, own: Origin, base: Origin | None, settings: Settings) -> Companions:
        named = locate(settings.processor) if settings.processor else None
        if named and not any(matching(named.files, signs) for signs in KINDS.values()):
            raise BadInput(f"--processor {named} has no tokenizer or processor files. Check the path or id.")
        companions = cls(fetched(own, [*_other_companions(own), *matching(own.files, ["README.md"])]))
        places = [place for place in (named, own, output_folder(own), base) if place]
        for kind, signs in KINDS.items():
            if place := next((place for place in places if matching(place.files, signs)), None):
                companions.files |= fetched(place, _of_kind(kind, place.files))
                if place is not own:
                    companions.notes.append(f"The {kind} was taken from {place.title}.")
                if place is base and kind == "tokenizer":
                    companions.tokenizer_lender = base
        for place in places if settings.trust_remote_code else ():
            if any(place.read_json(name).get("auto_map") for name in matching(place.files, ["*config.json"])):
                companions.files = fetched(place, matching(place.files, ["*.py"])) | companions.files
        if base:
            licenses = matching(base.files, LICENSE_FILES)
            companions.files = fetched(base, licenses) | companions.files
            if "modules.json" not in own.files:
                companions.modules = fetched(base, sorted({*_other_companions(base)} - {*licenses}))
        return companions

    def copy(self, folder: Path, *, with_modules: bool = False, same_vocabulary: bool = True) -> None:
        """`same_vocabulary` is whether the weights have as many tokens as the base."""
        if self.tokenizer_lender and not same_vocabulary:
            raise BadInput(
                f"The weights have another vocabulary size than {self.tokenizer_lender}, so its tokenizer "
                "may not be theirs. Name the one that was used in training with --processor."
            )
        for name, path in ((self.modules if with_modules else {}) | self.files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)


def with_processor(found: Origin, settings: Settings) -> Origin:
    """A checkpoint that is plain, but may have its tokenizer or processor elsewhere."""
    weights = weight_files(found.files)
    if not (settings.processor or output_folder(found)) or "config.json" not in found.files or not weights:
        return found
    companions = Companions.gather(found, None, settings)
    if not companions.notes:
        return found
    linked = fetched(found, ["config.json"], weights)

    def write(folder: Path) -> Plain:
        companions.copy(folder)
        for name, path in linked.items():
            try:
                (folder / name).symlink_to(path)
            except OSError:  # Not every file system has links.
                shutil.copyfile(path, folder / name)
        return Plain()

    plain = rewritten(found, [linked, companions.files], linked, write, force=settings.force)
    return plain.noting(*companions.notes)


def fetched(origin: Origin, names: Collection[str], weights: Collection[str] = ()) -> Files:
    """The `weights` must be whole."""
    folder = origin.fetch([*names, *weights]) if names or weights else Path()
    check_whole(folder, weights)
    return {name: folder / name for name in (*names, *weights)}


def rewritten(
    found: Origin, sources: Sequence[Files], options: object, write: Callable[[Path], Plain], *, force: bool
) -> Origin:
    """The plain checkpoint that `write` makes of these files, once for each content."""

    def contents() -> list[dict[str, str]]:
        return [{name: hash_file(path) for name, path in files.items() if path.exists()} for files in sources]

    def write_from_settled_files(folder: Path) -> Plain:
        try:
            return write(folder)
        finally:  # A change is also the likely cause if the writing fails.
            if contents() != before:
                raise BadInput(
                    "The checkpoint changed while it was being read. Run again once it is written."
                )

    before = contents()
    plain = cached(Plain, [before, options], write_from_settled_files, force=force, quiet=True)
    return Origin.of_folder(plain.folder, found.name, found.revision).noting(*found.notes, *plain.notes)


def _of_kind(kind: str, names: Collection[str]) -> list[str]:
    return tokenizer_files(names) if kind == "tokenizer" else matching(names, EXTRACTOR_FILES)


def _other_companions(origin: Origin) -> list[str]:
    apart = {"config.json", *(name for kind in KINDS for name in _of_kind(kind, origin.files))}
    return [name for name in origin.companions() if name not in apart]
