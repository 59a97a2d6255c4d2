"""Writing to the user's folders, whole or not at all: the release's own, and an app's for `--copy-to`."""

import ctypes
import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from onnxship.core.errors import BadInput, explained
from onnxship.core.hashing import hash_value
from onnxship.core.home import home
from onnxship.core.integrity import read_manifest
from onnxship.core.manifest import MANIFEST, Manifest
from onnxship.core.model_files import CONFIGS, TOKENIZER_FILES, matching
from onnxship.core.paths import nearest_existing
from onnxship.settings import Settings

LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
COPIED = (*TOKENIZER_FILES, "merges.txt", *CONFIGS, "generation_config.json", "chat_template.j*")
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def check_folder(folder: Path) -> None:
    """Refuse a folder that we could not replace, or not without losing someone's files."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise BadInput(f"{existing} is a file, so the release cannot go to {folder}. Choose another --out.")
    read_manifest(folder)  # It refuses a release in a newer format.
    if strangers := _strangers(folder):
        listed = ", ".join(strangers[:3]) + (f" and {len(strangers) - 3} more" if len(strangers) > 3 else "")
        raise BadInput(
            f"{folder} holds files that onnxship did not write: {listed}. A release replaces its folder "
            "whole, so move them away or choose another --out."
        )
    if folder.is_mount() or folder == Path.cwd():
        raise BadInput(
            f"A release replaces its folder whole, and {folder} is in use. Give a folder inside it."
        )
    parent = folder.parent if existing == folder else existing
    if not os.access(parent, os.W_OK | os.X_OK):
        raise BadInput(f"{parent} is not writable. Choose another --out.")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder that takes `folder`'s place if the block ends well."""
    staging, retired = (folder.with_name(f".{folder.name}.onnxship-{role}") for role in ("new", "old"))
    with FileLock(home() / "locks" / hash_value(folder)):
        if retired.exists() and not folder.exists():  # A run was killed between its two renames.
            retired.rename(folder)
        for leftover in (staging, retired):
            shutil.rmtree(leftover, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield staging
            check_folder(folder)
            _flush(staging)
            if not folder.exists():
                staging.rename(folder)
            elif not _exchange(staging, folder):
                folder.rename(retired)
                staging.rename(folder)
                shutil.rmtree(retired)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _strangers(folder: Path) -> list[str]:
    try:
        ours = {MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    present = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted({path.relative_to(folder).as_posix() for path in present if path.name not in LITTER} - ours)


def _flush(folder: Path) -> None:
    """Without this, a power cut after the swap could leave empty files in place of the last release."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0)


def copy_to_app(release: Path, settings: Settings) -> None:
    """Update all of our files there or none, since a model beside an old vocabulary answers nonsense."""
    assert settings.copy_to
    with explained("copying to --copy-to"):
        copies = {settings.copy_to / name: source for name, source in _for_app(release, settings).items()}
        if folders := [target for target in copies if target.is_dir()]:
            raise BadInput(f"{folders[0]} is a folder. Move it away, or choose another --name.")
        stale = {
            target: source
            for target, source in copies.items()
            if not (target.exists() and filecmp.cmp(source, target, shallow=False))
        }
        if stale:
            _replace_together(stale, settings.copy_to)


def _for_app(release: Path, settings: Settings) -> dict[str, Path]:
    """The files to copy. Every name starts with the model's, so that the app's own config.json is safe."""
    manifest = Manifest.model_validate_json((release / MANIFEST).read_bytes())
    beside = {*matching(manifest.files, COPIED), *(path.name for path in settings.include)}
    plan = {f"{settings.name}_{name}": release / name for name in sorted(beside)}
    for graph in manifest.graphs:
        plan[f"{graph.name}.onnx"] = release / graph.recommended
        if (sidecar := f"{graph.recommended}_data") in manifest.files:  # The graph refers to it by name.
            plan[Path(sidecar).name] = release / sidecar
    return plan


def _replace_together(copies: dict[Path, Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".onnxship-", dir=folder) as scratch, ExitStack() as undo:
        for target, source in copies.items():
            shutil.copyfile(source, Path(scratch, target.name))
        for target in copies:
            new, old = Path(scratch, target.name), Path(scratch, f".{target.name}")
            if os.path.lexists(target):
                target.replace(old)
                undo.callback(old.replace, target)
            new.replace(target)
            undo.callback(target.unlink)
        undo.pop_all()
