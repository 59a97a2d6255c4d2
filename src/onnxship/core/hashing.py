"""Content hashes of files and of plain values."""

import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash
from pydantic_core import to_jsonable_python

from onnxship.core.home import home

WORTH_REMEMBERING = 8 << 20
# A file written twice within one tick of the file system's clock keeps its timestamps.
SETTLED_SECONDS = 2
_checksums: dict[str, str] = {}


def hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(value), sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    """The file's SHA-256. Like git, it trusts an earlier reading while the inode and its times stand."""
    if (identity := _identity(path)) is None:
        return _read_hash(path)
    memo = home() / "hashes" / identity
    with suppress(OSError, UnicodeError):
        if re.fullmatch(r"[0-9a-f]{64}", remembered := memo.read_text()):
            return remembered
    digest = _read_hash(path)
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(digest)
    return digest


def checksum(path: Path) -> str:
    """A hash many times faster than SHA-256, for the store, which guards against accidents only.

    One process reads a large file once, for as long as the file's size and times stand.
    """
    if (identity := _identity(path)) is None:
        return _read_hash(path, xxhash.xxh3_128)
    if identity not in _checksums:
        _checksums[identity] = _read_hash(path, xxhash.xxh3_128)
    return _checksums[identity]


def checksum_of_graph(path: Path) -> str:
    """Of an ONNX file, with the weights that we store beside it."""
    return hash_value([checksum(file) for file in sorted(path.parent.glob(f"{glob.escape(path.name)}*"))])


def hash_folder(folder: Path, method: Callable[[Path], str] = hash_file) -> dict[str, str]:
    """`{relative path: hash}` of every file below `folder`."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): method(path) for path in files}


def walk(root: Path, skip: Callable[[Path], bool]) -> Iterator[Path]:
    """The files below `root`, through links too, but for what is hidden and the folders to `skip`."""
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        seen.add(Path(folder).resolve())
        inner = (Path(folder, name) for name in sorted(folders) if not name.startswith((".", "__pycache__")))
        folders[:] = [path.name for path in inner if path.resolve() not in seen and not skip(path)]
        yield from filter(Path.is_file, (Path(folder, name) for name in files if not name.startswith(".")))


def _read_hash(path: Path, algorithm: Any = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _identity(path: Path) -> str | None:
    """What stands for the file's bytes. None if it is too small to be worth a memo, or too new for one."""
    stat = path.stat()
    if stat.st_size < WORTH_REMEMBERING or time.time() - stat.st_ctime < SETTLED_SECONDS:
        return None
    return hash_value((stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def fingerprint(folder: Path, names: Iterable[str]) -> str:
    """One hash of these files' names and content."""
    return hash_value({name: hash_file(folder / name) for name in names})
