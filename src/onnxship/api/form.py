"""The options of `ship()`, as the on-demand deployment's form takes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.settings import Settings

NUMBERS_AS_TEXT = ("max_samples", "max_length", "search_seconds")
"""A form cannot leave a number empty, so these fields take text."""
FIELDS = (
    "data",
    "out",
    "task",
    "revision",
    "variants",
    "budget",
    "opset",
    "push",
    "public",
    "allow",
    "force",
    "target",
    *NUMBERS_AS_TEXT,
)


def fill_form(source: str | Path, options: Mapping[str, Any]) -> dict[str, Any]:
    settings = Settings.parse({"source": source, **options})
    given = [name for name, value in options.items() if value is not None]
    if others := [name for name in given if name not in FIELDS]:
        raise BadInput(
            f"A deployment does not take {', '.join(others)}, only {', '.join(FIELDS)}. "
            "Leave out deployment=, or give the model an entry in the catalog."
        )
    if settings.revision:  # The revision may have come as a part of the source.
        given.append("revision")
    form = {name: _flat(value) for name, value in settings.pick("source", *given).items()}
    form |= {name: str(form[name]) for name in NUMBERS_AS_TEXT if name in form}
    if "out" in given:  # The worker finds this one under its own output root.
        form["out"] = str(options["out"])
    return form


def _flat(value: object) -> object:
    if isinstance(value, dict):
        return ",".join(f"{name}={number!r}" for name, number in value.items())
    return ",".join(value) if isinstance(value, list) else value
