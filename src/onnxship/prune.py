"""Bound what onnxship keeps in its home. All of it can be made again."""

from __future__ import annotations

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from onnxship.home import home
from onnxship.store import INDEX, in_use

DAYS_OF_LOGS = 30


class Pruned(NamedTuple):
    freed_bytes: int
    kept_bytes: int


def prune(most_bytes: int) -> Pruned:
    """Keep the entries that were used last, as many as fit."""
    with in_use(alone=True):
        paths = list((home() / "store").glob("*/*"))
        before = sum(_sizes(*paths).values())
        entries = [path for path in paths if (path / INDEX).is_file() and not path.suffix]
        kept: set[Path] = set()
        sizes: dict[int, int] = {}
        for entry in sorted(entries, key=lambda entry: (entry / INDEX).stat().st_mtime_ns, reverse=True):
            if sum((larger := sizes | _sizes(entry)).values()) > most_bytes:
                break
            sizes = larger
            kept.add(entry)
        for path in set(paths) - kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in (
            *(home() / "logs").glob("*.log"),
            *(home() / "reports").glob("*"),
            *(home() / "hashes").glob("*"),
        ):
            if time.time() - path.stat().st_mtime > DAYS_OF_LOGS * 86400:
                path.unlink()
    return Pruned(before - sum(sizes.values()), sum(sizes.values()))


def _sizes(*folders: Path) -> dict[int, int]:
    """By inode, because entries share files."""
    stats = (path.stat() for folder in folders for path in folder.rglob("*") if path.is_file())
    return {stat.st_ino: stat.st_size for stat in stats}
