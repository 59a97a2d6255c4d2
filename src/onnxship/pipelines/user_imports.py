"""What the user's code imports from outside its own folder, found by reading its import statements."""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

from onnxship.core.hashing import hash_file, hash_value, walk
from onnxship.core.store import library_versions

INSTALLED = {"site-packages", "dist-packages"}


def imported_elsewhere(file: Path, run: Callable[[], object]) -> dict[str, str]:
    """A hash of each such package of the user's, and the version of each installed one.

    `run` runs the file. That is needed only if it extends the import path itself.
    """
    found, lost = _follow(file)
    if lost:
        run()
        found, _ = _follow(file)
    return found


def _follow(file: Path) -> tuple[dict[str, str], bool]:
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
