"""Replacing the release's folder, whole or not at all."""

import ctypes
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_value
from onnxship.core.home import home
from onnxship.core.integrity import read_manifest
from onnxship.core.manifest import MANIFEST
from onnxship.core.paths import nearest_existing
from onnxship.settings.destination import POINTER

LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def check_folder(folder: Path) -> None:
    """Refuse a folder that we could not replace, or not without losing someone's files."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise BadInput(f"{existing} is a file, so the release cannot go to {folder}. Choose another --out.")
    if folder.parent.name == "releases" and (folder.parent.parent / POINTER).exists():
        raise BadInput(f"{folder} is among published releases, which never change. Choose another --out.")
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
    # Python leaves its cache beside predict.py.
    kept = (path for path in present if path.name not in LITTER and path.parent != folder / "__pycache__")
    return sorted({path.relative_to(folder).as_posix() for path in kept} - ours)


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
