"""How an option is declared, and the kinds of value that options take.

Each kind is read from what Python gives, or from the text that the command line and the catalog give.
"""

import math
import re
from collections.abc import Collection
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.fields import FieldInfo

from onnxship.core.paths import expanded, is_address

REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
FILE_STEM = re.compile(r"\w[\w.-]*")


def option(default: Any, description: str, metavar: str = "", recorded: bool = False, **checks: Any) -> Any:
    """A field of `Settings`. A `metavar` that ends in `...` makes the flag repeatable."""
    extra: dict[str, Any] = {"metavar": metavar, "recorded": recorded}
    return Field(default, description=description, json_schema_extra=extra, **checks)


shaping = partial(option, recorded=True)
"""An option that shapes the files and names no place. It is in the manifest, and a change of it rebuilds."""


def trait(field: FieldInfo, name: str) -> Any:
    """What `option` was given as `name`."""
    return field.json_schema_extra.get(name) if isinstance(field.json_schema_extra, dict) else None


def split_names(*texts: str) -> list[str]:
    return " ".join(texts).replace(",", " ").split()


def read_pairs(given: object) -> object:
    """A mapping from `["NAME=VALUE", ...]`, the form that the command line gives."""
    given = _listed(given)
    if not isinstance(given, list | tuple):
        return given
    if not all(isinstance(item, str) and "=" in item[1:] for item in given):
        raise ValueError("write each as NAME=VALUE")
    return dict(re.split(r"\s*=\s*", item.strip(), maxsplit=1) for item in given)


def some_of(known: Collection[str], names: tuple[str, ...]) -> tuple[str, ...]:
    """The names, each once and in the order of `known`."""
    if not names or not set(names) <= set(known):
        raise ValueError(f"name one or more of {', '.join(known)}, with commas between")
    return tuple(name for name in known if name in names)


def would_collide(one: str, other: str) -> bool:
    """Whether two files cannot both lie in a folder, on a disk that ignores case."""
    first, second = (f"{path.casefold()}/" for path in (one, other))
    return first.startswith(second) or second.startswith(first)


def _listed(given: object) -> object:
    return [given] if isinstance(given, str | Path) else given


def _names(given: object) -> object:
    given = _listed(given)
    return split_names(*map(str, given)) if isinstance(given, list | tuple) else given


def _limits(given: object) -> object:
    pairs = read_pairs(given)
    return {name: _number(value) for name, value in pairs.items()} if isinstance(pairs, dict) else pairs


def _number(value: object) -> float:
    text = str(value).strip()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"'{text}' is not a number such as 0.98 or 98%")
    return number


def _local_path(path: Path) -> Path:
    if is_address(path):
        raise ValueError(
            "it is an address, and onnxship reads and writes only paths on this machine. Give a local "
            "path, and copy the files from or to there. To publish there, use --push"
        )
    return expanded(path).resolve()


def _paths(given: object) -> object:
    pairs = read_pairs(given)
    if not isinstance(pairs, dict):
        return pairs
    if isinstance(given, list | tuple) and len(set(given)) > len(pairs):
        raise ValueError("give each file one path")
    paths = {name: str(path).removeprefix("./") for name, path in pairs.items()}
    for path in paths.values():
        if not all(map(FILE_STEM.fullmatch, path.split("/"))):
            raise ValueError(
                f"'{path}' is no file's path inside the folder. Give one such as model.onnx or "
                "models/tagger.onnx, of letters, digits, '.', '_' and '-'"
            )
        if path.lower().endswith((".ort", ".onnx_data")):
            raise ValueError(f"ONNX Runtime takes '{path}' for another kind of file. Give another ending")
    for one, other in combinations(paths.values(), 2):
        if would_collide(one, other):
            raise ValueError(f"'{one}' and '{other}' cannot both exist. Give each file a path of its own")
    return paths


def _function(reference: str) -> str:
    file, _, function = reference.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError("name a file and a function in it, as in export.py:build")
    return f"{expanded(file).resolve()}:{function}"


def _stem(name: str) -> str:
    if not FILE_STEM.fullmatch(name) or name.endswith(".onnx"):
        raise ValueError("give a file stem of letters, digits, '.', '_' and '-', without '.onnx'")
    return name


def _batch(batch: object) -> str:
    if not re.fullmatch(r"[1-9]\d{0,3}(x[1-9]\d*)?", str(batch)):
        raise ValueError("give the rows, as in 16, or the rows and their length, as in 16x128")
    return str(batch)


def _minor_version(version: object) -> str:
    found = re.fullmatch(r"(1\.(\d+))(\.\d+)?", str(version))
    if not found or int(found[2]) < 17:
        raise ValueError('give a version from 1.17 on; in YAML, put it in quotes, as in "1.20"')
    return found[1]


IN_ANY_CASE = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Pairs = Annotated[dict[str, str], BeforeValidator(read_pairs)]
Paths = Annotated[dict[str, str], BeforeValidator(_paths)]
Limits = Annotated[dict[str, float], BeforeValidator(_limits)]
LocalPath = Annotated[Path, AfterValidator(_local_path)]
LocalPaths = Annotated[tuple[LocalPath, ...], BeforeValidator(_listed)]
Function = Annotated[str, AfterValidator(_function)]
Stem = Annotated[str, AfterValidator(_stem)]
Batch = Annotated[str, BeforeValidator(_batch)]
RuntimeVersion = Annotated[str, BeforeValidator(_minor_version)]
