"""The content-addressed store in which steps leave their results."""

import json
import math
import os
import pickle
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, TypeVarTuple

from filelock import FileLock
from pydantic import BaseModel

from onnxship.core import progress
from onnxship.core.hashing import checksum, hash_folder, hash_value
from onnxship.core.home import home
from onnxship.core.libraries import installed_versions
from onnxship.core.machine import acquire
from onnxship.core.manifest import Duration

INDEX = "entry.json"


class Entry(BaseModel):
    """A step's result: a small record, and the folder with its files. The store fills these fields."""

    folder: Path = Path()
    digest: str = ""
    """A hash of the key, the record and the files. It stands for this entry in the keys of later steps."""
    duration: Duration = Duration()


class Measurement(Entry):
    """Holds one small result of `remembered`."""


class NotStored(Exception):
    """Raised under `building_nothing`, for the first entry that the store lacks."""


_may_build: ContextVar[bool] = ContextVar("may_build", default=True)
E = TypeVar("E", bound=Entry)
T = TypeVar("T")
Inputs = TypeVarTuple("Inputs")


def run_step(
    kind: type[E],
    step: Callable[[Path, *Inputs], E],
    *inputs: *Inputs,
    force: bool,
    quiet: bool = False,
) -> E:
    """`step(folder, *inputs)`, or its stored result. The key is made of all that the step is given.

    An earlier step's record counts by its `digest`, and anything else by its whole value.
    """
    key = [getattr(given, "digest", given) for given in inputs]
    return cached(kind, key, lambda folder: step(folder, *inputs), force=force, quiet=quiet)


def cached(
    kind: type[E],
    inputs: object,
    build: Callable[[Path], E],
    *,
    force: bool,
    quiet: bool = False,
    holds: Callable[[E], bool] = lambda stored: True,
) -> E:
    """The entry for `inputs`. `build` fills an empty folder if none is stored that is intact and `holds`."""
    folder = _place(kind, inputs)
    with in_use(), FileLock(folder.with_suffix(".lock")):
        entry = None if force else stored(kind, inputs)
        if entry is None or not holds(entry):
            if not _may_build.get():
                raise NotStored
            entry = _entry(kind, folder, _build(folder, build))
        elif not quiet:
            progress.report("unchanged, reused")
        with suppress(PermissionError):
            (folder / INDEX).touch()  # Pruning goes by the time of last use.
    return entry


def stored(kind: type[E], inputs: object) -> E | None:
    """The entry for `inputs`, if the store has an intact one."""
    index = _intact_index(folder := _place(kind, inputs))
    return _entry(kind, folder, index) if index else None


@contextmanager
def building_nothing() -> Iterator[None]:
    """For finding out how far the steps get on what is stored."""
    token = _may_build.set(False)
    try:
        yield
    finally:
        _may_build.reset(token)


def remembered(inputs: object, measure: Callable[[], T], *, force: bool) -> T:
    """`measure()`, or what it gave before for these `inputs`. If it raises, nothing is kept.

    The function's full name is in the key, so that two callers with equal inputs never share a result.
    """
    function = measure.func if isinstance(measure, partial) else measure
    key = [function.__module__, function.__qualname__, inputs]

    def build(folder: Path) -> Measurement:
        (folder / "value.pickle").write_bytes(pickle.dumps(measure()))
        return Measurement()

    with in_use():
        entry = cached(Measurement, key, build, force=force, quiet=True)
        return pickle.loads((entry.folder / "value.pickle").read_bytes())


def share(source: Path, target: Path) -> None:
    """Give one entry the file or folder of another, as hard links where it can. Neither may change it."""
    if source.is_dir():
        for path in source.iterdir():
            share(path, target / path.name)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Some file systems have no hard links.
        if source.suffix != ".onnx_data":  # ONNX's libraries refuse a file of weights that has two names.
            target.hardlink_to(source)
            return
    shutil.copyfile(source, target)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """In the store, so that pruning removes what a killed run leaves."""
    with in_use():
        (parent := home() / "store" / "scratch").mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=parent) as folder:
            yield Path(folder)


@contextmanager
def in_use(*, alone: bool = False, patience: float = math.inf) -> Iterator[bool]:
    """Runs share the store, and read an entry long after they asked for it. Pruning has it alone.

    Gives False if the store was not to be had within `patience` seconds.
    """
    home().mkdir(parents=True, exist_ok=True)
    descriptor = os.open(home() / "store.lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        waiting = "waiting for another onnxship process to be done with the store"
        yield acquire(descriptor, alone=alone, waiting=waiting, until=time.monotonic() + patience)
    finally:
        os.close(descriptor)


@cache
def library_versions() -> dict[str, str]:
    return installed_versions()


def _place(kind: type[Entry], inputs: object) -> Path:
    return (
        home() / "store" / kind.__name__.lower() / hash_value([inputs, library_versions(), own_code()])[:32]
    )


def _entry(kind: type[E], folder: Path, index: dict[str, Any]) -> E:
    digest = hash_value([folder.name, index["record"], index["files"]])
    return kind(**index["record"], folder=folder, digest=digest, duration=index["duration"])


def _build(folder: Path, build: Callable[[Path], Entry]) -> dict[str, Any]:
    aside = folder.with_suffix(".partial")
    remove(aside)
    aside.mkdir()
    try:
        started, in_models = time.monotonic(), progress.seconds_in_models()
        record = build(aside).model_dump(mode="json", exclude=set(Entry.model_fields))
        index = {"record": record, "files": hash_folder(aside, checksum)}
        index["duration"] = {
            "seconds": round(time.monotonic() - started, 2),
            "in_models": round(progress.seconds_in_models() - in_models, 2),
        }
        (aside / INDEX).write_text(json.dumps({**index, "seal": hash_value(index)}))
        remove(folder)
        aside.rename(folder)
        return index
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _intact_index(folder: Path) -> dict[str, Any] | None:
    try:
        files = hash_folder(folder, checksum)
        del files[INDEX]
        index = {**json.loads((folder / INDEX).read_bytes())}
        sealed = index.pop("seal") == hash_value(index)
        return index if sealed and files == index["files"] else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


@cache
def own_code() -> str:
    """Installs from git share a version number, so the code itself is part of every key."""
    package = Path(import_module("onnxship").__path__[0])
    files = (path for kind in ("py", "js", "txt") for path in package.rglob(f"*.{kind}"))
    return hash_value([checksum(path) for path in sorted(files)])
