"""Bound what onnxship keeps in its home. All of it can be made again."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from onnxship.core.home import home
from onnxship.core.store import INDEX, in_use

DAYS_OF_LOGS = 30


class Pruned(NamedTuple):
    freed_bytes: int
    kept_bytes: int


def prune(most_bytes: int) -> Pruned:
    """Keep the entries that were used last, as many as fit."""
    with in_use(alone=True):
        sizes = {path: _size(path) for path in (home() / "store").glob("*/*")}
        entries = [path for path in sizes if (path / INDEX).is_file() and not path.suffix]
        kept: set[Path] = set()
        kept_bytes = 0
        for entry in sorted(entries, key=lambda entry: (entry / INDEX).stat().st_mtime_ns, reverse=True):
            if kept_bytes + sizes[entry] > most_bytes:
                break
            kept.add(entry)
            kept_bytes += sizes[entry]
        for path in sizes.keys() - kept:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        _delete_old_files()
    return Pruned(sum(sizes.values()) - kept_bytes, kept_bytes)


def _size(folder: Path) -> int:
    """An entry may link to the user's weights, which take up no room in the store."""
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def _delete_old_files() -> None:
    for pattern in ("logs/*.log", "reports/*", "hashes/*"):
        for path in home().glob(pattern):
            if time.time() - path.stat().st_mtime > DAYS_OF_LOGS * 86400:
                path.unlink()
