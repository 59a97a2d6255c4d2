"""A local folder, a local file or a Hub model, behind one interface."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput, TransientFault
from onnxship.core.model_files import (
    MODULES,
    companion_files,
    list_folder,
    read_json,
    read_modules,
    weight_files,
)
from onnxship.core.paths import similar_path
from onnxship.settings.source import SNAPSHOT, label_of


@dataclass(frozen=True)
class Origin:
    name: str
    revision: str | None
    files: Collection[str]
    fetch: Callable[[Collection[str]], Path]
    """Make these files local, and give the folder that holds them."""
    notes: Sequence[str] = ()
    """What was chosen, renamed or merged to get these files. Notes are published, so they hold no path."""
    folder: Path | None = None
    """Where the files lie, if they need no download."""
    named: str | None = None
    """The one file that the user named."""

    @classmethod
    def of_folder(cls, folder: Path, name: str, revision: str | None = None) -> Origin:
        return cls(name, revision, list_folder(folder), lambda files: folder, folder=folder)

    def read_json(self, name: str) -> dict[str, Any]:
        return read_json(self.fetch([name]) / name) if name in self.files else {}

    def modules(self) -> list[dict[str, str]]:
        return read_modules(self.fetch([MODULES])) if MODULES in self.files else []

    def companions(self) -> list[str]:
        return companion_files(self.files, self.modules())

    def noting(self, *notes: str) -> Origin:
        return replace(self, notes=(*self.notes, *notes))

    @property
    def title(self) -> str:
        """How a note names it."""
        return f"{self.name} at commit {self.revision}" if self.revision else self.name

    def __str__(self) -> str:
        """How a message names it."""
        return str(self.folder / (self.named or "")) if self.folder else self.name


def locate(place: str, revision: str | None = None) -> Origin:
    """`place` is as `settings.source.place` gives it."""
    if not Path(place).is_absolute():
        repo, _, named_revision = place.partition("@")
        return _on_hub(repo, revision or named_revision or None)
    path = Path(place)
    if not path.exists():
        similar = similar_path(path)
        fix = (
            f"Did you mean {similar}?" if similar else "Check the path, or give a Hub id such as owner/model."
        )
        raise BadInput(f"There is no folder or file {path}. {fix}")
    if revision:
        raise BadInput(f"--revision applies to Hub models, and {path} is on this machine. Leave it out.")
    if path.is_dir():
        return _in_folder(path)
    return replace(_in_folder(path.parent), name=label_of(place), named=path.name)


def untrusted_code(owner: Origin | str, config: str) -> BadInput:
    return BadInput(
        f"{owner} comes with its own Python code (see auto_map in {config}). "
        "Read that code, and pass --trust-remote-code to let it run."
    )


def _on_hub(repo: str, revision: str | None) -> Origin:
    from onnxship.hub.download import fetch, pin

    try:
        pinned = pin(repo, revision)
    except (BadInput, TransientFault) as error:
        # A relative path that does not exist cannot be told from a Hub id.
        if similar := similar_path(Path(repo)):
            raise BadInput(
                f"There is no folder or file {repo}. Did you mean {similar}? "
                f"As a Hub id it fails too: {error}"
            ) from None
        raise
    return Origin(pinned.repo, pinned.commit, pinned.files, lambda files: fetch(pinned, files))


def _in_folder(folder: Path) -> Origin:
    cached = SNAPSHOT.search(folder.as_posix())
    if cached and not cached["commit"] and (folder / "snapshots").is_dir():
        return _in_folder(_main_snapshot(folder))
    dangling = [path.name for path in folder.iterdir() if path.is_symlink() and not path.exists()]
    if lost := [*weight_files(dangling), *companion_files(dangling)]:
        raise BadInput(
            f"{folder / lost[0]} is a link to a file that is gone. "
            "Copy the folder again and follow its links, as cp -RL does."
        )
    if cached and cached["commit"]:
        return Origin.of_folder(folder, cached["repo"].replace("--", "/"), cached["commit"])
    return Origin.of_folder(folder, label_of(str(folder)))


def _main_snapshot(cache: Path) -> Path:
    snapshots, main = sorted((cache / "snapshots").iterdir()), cache / "refs" / "main"
    if main.is_file() and (snapshot := cache / "snapshots" / main.read_text().strip()) in snapshots:
        return snapshot
    if len(snapshots) != 1:
        raise BadInput(f"{cache} holds {len(snapshots)} snapshots, and none is marked as main. Name one.")
    return snapshots[0]
