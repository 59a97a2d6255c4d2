"""A function in the user's file: loading it, hashing the code it may run, and showing where it fails."""

import ast
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, TypeVar

from onnxship.core.errors import BadInput, OnnxshipError, did_you_mean
from onnxship.core.hashing import hash_file, hash_value, walk
from onnxship.core.manifest import MANIFEST
from onnxship.core.store import library_versions

T = TypeVar("T")
MODULE = "onnxship_user_code"
INSTALLED = {"site-packages", "dist-packages"}
NOT_THE_USERS = {"__pycache__", "node_modules", *INSTALLED}
MARKS_OF_OTHER_FOLDERS = {"pyvenv.cfg", "conda-meta", MANIFEST}
LIBRARIES = (Path(__file__).parents[1], Path(os.__file__).parent)

# The folder of the last file that was loaded, and the modules that were there before it.
_last_load: tuple[Path, set[str]] | None = None


class UserFunction:
    def __init__(self, reference: str) -> None:
        file, _, self.name = reference.rpartition(":")
        self.file = Path(file)
        if not self.file.is_file():
            raise BadInput(f"There is no file {file}. Check the path in front of ':{self.name}'.")

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    def fingerprint(self) -> str:
        """Of every Python file beside and below it, since it may import any, and of what else it imports."""
        root = self.file.parent
        files = (path for path in walk(root, _holds_no_own_code) if path.suffix == ".py")
        found = {path.relative_to(root).as_posix(): hash_file(path) for path in files}
        elsewhere, lost = _imported_elsewhere(self.file)
        if lost:  # The file may extend the import path itself, which shows only once it has run.
            self.load()
            elsewhere, _ = _imported_elsewhere(self.file)
        return hash_value([str(self), found | elsewhere])

    def load(self) -> Callable[..., Any]:
        """Run the file afresh, with its folder on the import path as if it were a script."""
        _switch_to(self.file.parent)
        spec = spec_from_file_location(MODULE, self.file)
        assert spec and spec.loader
        module = sys.modules[MODULE] = module_from_spec(spec)
        with users_fault(self.file.name):
            exec(compile(self.file.read_bytes(), self.file, "exec", dont_inherit=True), vars(module))
        if not callable(function := getattr(module, self.name, None)):
            names = [name for name, it in vars(module).items() if getattr(it, "__module__", "") == MODULE]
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
    marks = (folder / name for name in MARKS_OF_OTHER_FOLDERS)
    return folder.name in NOT_THE_USERS or any(map(os.path.lexists, marks))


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


def _imported_elsewhere(file: Path) -> tuple[dict[str, str], bool]:
    """What the file imports from outside its folder, and whether any import was not found.

    A package of the user's is given by its hash, and an installed one by its version.
    """
    found, lost, waiting = {}, False, [file]
    seen = {*sys.stdlib_module_names, *library_versions()}
    while waiting:
        for name in sorted(set(_imports(waiting.pop())) - seen):
            seen.add(name)
            places = _places(name, file.parent)
            lost = lost or not places
            if any(INSTALLED.intersection(place.parts) for place in places):
                found[name] = " ".join(map(version, sorted(packages_distributions().get(name, ()))))
                continue
            sources = sorted(path for place in places for path in _sources(place))
            waiting += sources
            if outside := [path for path in sources if not path.is_relative_to(file.parent)]:
                found[name] = hash_value([hash_file(path) for path in outside])
    return found, lost


def _imports(file: Path) -> Iterator[str]:
    """The top-level names, also of those imports that lie in a function."""
    with suppress(SyntaxError, ValueError):  # If the file is ever run, that is reported with its line.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _places(name: str, folder: Path) -> list[Path]:
    with suppress(ValueError):
        beside = PathFinder.find_spec(name, [str(folder)])
        # A folder without __init__.py yields to any other package of its name.
        if spec := beside if beside and beside.origin else find_spec(name) or beside:
            return [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""] if place]
    return []


def _sources(place: Path) -> list[Path]:
    files = walk(place, lambda folder: folder.name in INSTALLED) if place.is_dir() else [place]
    return [path for path in files if path.suffix == ".py"]
