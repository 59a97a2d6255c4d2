"""Bound what onnxship keeps in its home. All of it can be made again."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter

from onnxship.core.errors import BadInput
from onnxship.core.home import home
from onnxship.core.store import INDEX, in_use, remove

LIMIT_VARIABLE, DEFAULT_LIMIT = "ONNXSHIP_STORE_LIMIT", "20GB"
DAYS_OF_LOGS = 30


class Pruned(NamedTuple):
    freed_bytes: int
    kept_bytes: int


def store_limit(keep: str | None = None) -> int:
    """In bytes: what --keep says, or else the environment."""
    option, text = "--keep", keep
    if text is None:
        option, text = LIMIT_VARIABLE, os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise BadInput(f"{option} '{text}' is not a size. Write it as 500MB or 20GB.") from None


@contextmanager
def bounded_store() -> Iterator[None]:
    """Prune after the block, however it ends. A limit that cannot be read is refused before it."""
    limit = store_limit()
    try:
        yield
    finally:
        prune_if_free(limit)


def prune_if_free(most_bytes: int) -> None:
    """If other runs use the store, this is left to the last of them. A failure is not the run's."""
    try:
        with in_use(alone=True, patience=0) as is_free:
            if is_free:
                _prune(most_bytes)
    except OSError as error:
        logging.getLogger("onnxship").warning("The store could not be pruned: %s", error)


def prune(most_bytes: int) -> Pruned:
    """Keep the entries that were used last, as many as fit."""
    with in_use(alone=True):
        return _prune(most_bytes)


def _prune(most_bytes: int) -> Pruned:
    sizes = {path: _sizes(path) for path in (home() / "store").glob("*/*")}
    entries = [path for path in sizes if (path / INDEX).is_file() and not path.suffix]
    kept: set[Path] = set()
    kept_files: set[int] = set()
    kept_bytes = 0
    for entry in sorted(entries, key=lambda entry: (entry / INDEX).stat().st_mtime_ns, reverse=True):
        added = sum(size for file, size in sizes[entry].items() if file not in kept_files)
        if kept_bytes + added > most_bytes:
            break
        kept.add(entry)
        kept_files.update(sizes[entry])
        kept_bytes += added
    for path in sizes.keys() - kept:
        remove(path)
    _delete_old_files()
    every = {file: size for own in sizes.values() for file, size in own.items()}
    return Pruned(sum(every.values()) - kept_bytes, kept_bytes)


def _sizes(folder: Path) -> dict[int, int]:
    """By inode, since entries share files. A symbolic link to the user's weights takes up no room."""
    stats = (path.lstat() for path in folder.rglob("*") if path.is_file())
    return {stat.st_ino: stat.st_size for stat in stats}


def _delete_old_files() -> None:
    for pattern in ("logs/*.log", "reports/*.html", "hashes/*", "judged/*"):
        for path in home().glob(pattern):
            if time.time() - path.stat().st_mtime > DAYS_OF_LOGS * 86400:
                path.unlink()
