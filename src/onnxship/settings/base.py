"""What all groups of options share."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from onnxship.core.paths import expanded, is_address

REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
FILE_STEM = re.compile(r"\w[\w.-]*")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def option(
    default: Any, description: str, *, metavar: str = "", recorded: bool = False, **checks: Any
) -> Any:
    """A field of `Options`.

    A `metavar` that ends in `...` makes the flag repeatable. A `recorded` option shapes the files and names
    no place: it goes into the manifest, and changing it is a reason to rebuild.
    """
    extra: dict[str, Any] = {"metavar": metavar, "recorded": recorded}
    return Field(default, description=description, json_schema_extra=extra, **checks)


def trait(field: FieldInfo, name: str) -> Any:
    """What `option` was given as `name`."""
    return field.json_schema_extra.get(name) if isinstance(field.json_schema_extra, dict) else None


def could_be_hub_id(name: str) -> bool:
    """The oldest models, such as gpt2, have no namespace."""
    return bool(REPO_ID.fullmatch(name if "/" in name else f"namespace/{name}"))


def split_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def read_pairs(given: object) -> object:
    """A mapping from `["NAME=VALUE", ...]`, the form that the command line gives."""
    if isinstance(given, str):
        given = [given]
    if not isinstance(given, list | tuple):
        return given
    if not all(isinstance(item, str) and "=" in item[1:] for item in given):
        raise ValueError("write each as NAME=VALUE")
    return dict(item.split("=", 1) for item in given)


def _local_path(path: Path) -> Path:
    if is_address(path):
        raise ValueError(
            "it is an address, and onnxship reads and writes only paths on this machine. Give a local "
            "path, and copy the files from or to there. For the Hub, use --push"
        )
    return expanded(path).resolve()


AbsolutePath = Annotated[Path, AfterValidator(_local_path)]
Pairs = Annotated[dict[str, str], BeforeValidator(read_pairs)]
