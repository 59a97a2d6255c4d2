"""Finding and storing subclasses, so that adding a file is all it takes to add a task, measure or target."""

import pkgutil
from importlib import import_module
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, PlainSerializer

T = TypeVar("T")


def subclasses_in(package: str, base: Any) -> list[Any]:
    """The subclasses of `base` that the package's modules define, in the order of the file names."""
    names = [f"{package}.{module.name}" for module in pkgutil.iter_modules(import_module(package).__path__)]
    return [
        value
        for name in names
        for value in vars(import_module(name)).values()
        if isinstance(value, type) and value.__module__ == name and issubclass(value, base)
    ]


def _dump(record: BaseModel) -> dict[str, Any]:
    kind = type(record)
    return {"class": f"{kind.__module__}:{kind.__qualname__}", "fields": record.model_dump(mode="json")}


def _load(given: object) -> object:
    return pkgutil.resolve_name(given["class"])(**given["fields"]) if isinstance(given, dict) else given


AnySubclass = Annotated[T, PlainSerializer(_dump), BeforeValidator(_load)]
"""A field that is written with its value's class. Reading imports that class, so it is for our own store."""
