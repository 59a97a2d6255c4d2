"""Loading a function from the user's file, and showing its failures in the user's own terms."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from onnxship.core.errors import BadInput, OnnxshipError, did_you_mean
from onnxship.core.hashing import hash_file, hash_value, walk
from onnxship.core.manifest import MANIFEST
from onnxship.pipelines.user_imports import imported_elsewhere

T = TypeVar("T")
MODULE = "onnxship_user_code"
NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
MARKS_OF_OTHER_FOLDERS = {"pyvenv.cfg", "conda-meta", MANIFEST}
LIBRARIES = (Path(__file__).parents[1], Path(os.__file__).parent)

# The folder of the last file that was loaded, and the modules that were there before it.
_last_load: tuple[Path, set[str]] | None = None


@dataclass(frozen=True)
class UserFunction:
    file: Path
    name: str

    @classmethod
    def of(cls, reference: str) -> UserFunction:
        file, _, name = reference.rpartition(":")
        if not Path(file).is_file():
            raise BadInput(f"There is no file {file}. Check the path in front of ':{name}'.")
        return cls(Path(file), name)

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    def fingerprint(self) -> str:
        """Of every Python file beside and below it, since it may import any, and of what else it imports."""
        root = self.file.parent
        files = (path for path in walk(root, _holds_no_own_code) if path.suffix == ".py")
        found = {path.relative_to(root).as_posix(): hash_file(path) for path in files}
        return hash_value([str(self), found | imported_elsewhere(self.file, self.load)])

    def load(self) -> Callable[..., Any]:
        """Run the file afresh, with its folder on the import path as if it were a script."""
        _switch_to(self.file.parent)
        spec = importlib.util.spec_from_file_location(MODULE, self.file)
        assert spec and spec.loader
        module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
        with users_fault(self.file.name):
            exec(compile(self.file.read_bytes(), self.file, "exec", dont_inherit=True), vars(module))
        if not callable(function := getattr(module, self.name, None)):
            names = [
                name for name, value in vars(module).items() if getattr(value, "__module__", "") == MODULE
            ]
            fix = did_you_mean(self.name, names) if names else "Define it there."
            raise BadInput(f"{self.file} has no function '{self.name}'. {fix}")
        return function


@contextmanager
def users_fault(what: str) -> Iterator[None]:
    """Report what the block raises with the frames of the user's code, and no others."""
    try:
        yield
    except (OnnxshipError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        shown = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        raise BadInput(f"{what} failed:\n{shown.rstrip()}") from None


def guarded(items: Iterable[T], what: str) -> Iterator[T]:
    """The user's iterable, which may be a generator that fails halfway."""
    with users_fault(what):
        yield from items


def _holds_no_own_code(folder: Path) -> bool:
    return folder.name in NOT_THE_USERS or any(
        os.path.lexists(folder / mark) for mark in MARKS_OF_OTHER_FOLDERS
    )


def _is_users(filename: str) -> bool:
    path = Path(filename)
    ours = any(path.is_relative_to(folder) for folder in LIBRARIES)
    return path.is_absolute() and not ours and NOT_THE_USERS.isdisjoint(path.parts)


def _switch_to(folder: Path) -> None:
    """Forget the last file's neighbours: they may have changed, or share a name with this one's."""
    global _last_load
    if _last_load:
        last, older = _last_load
        sys.path[:] = [entry for entry in sys.path if entry != str(last)]
        for name in set(sys.modules) - older:
            file = vars(sys.modules[name]).get("__file__") or ""
            if _is_users(file) and Path(file).is_relative_to(last) and not name.startswith("onnxship."):
                del sys.modules[name]
    _last_load = folder, set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # A cached copy would hide an edit made within the same second.
    importlib.invalidate_caches()
