"""What is typed or pasted into a form in Prefect's UI, as the options of a run.

A run words its advice as flags, so every field takes those too. Anyone who reaches the server can fill in
a form, so only the options that are listed here get through.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.settings import ALLOWABLE, Settings
from onnxship.settings.values import split_names, trait

OPEN_TO_FORMS = split_names(
    "task, revision, base, processor, part, data, columns, max_samples, seed",
    "variants, budget, opset, max_length, name, paths, metadata, raw_input",
    "goal, batch, search_seconds, recipe, target, oldest_runtime, runner, max_size, provider",
    "push, public, pull_request, allow, publish_upgrades, out, threads, timeout, force",
)
"""None of these names or trusts code, publishes rows, or writes outside the output root."""
QUOTES = "`'\""


def read_form(fields: Mapping[str, Any]) -> dict[str, Any]:
    """For `Settings.parse`. A flag replaces the field of its name, or adds to it if it is repeatable."""
    typed: list[tuple[str, Any]] = []
    pasted: list[tuple[str, Any]] = []
    for name, value in fields.items():
        # The form's boxes take several lines, and a pasted path often ends in one.
        value = value.strip() if isinstance(value, str) else value
        if _are_flags(value):
            pasted += _read_flags(value)
        elif name == "options" and value:
            raise BadInput("Bad value for options: write flags, as in --columns text=review.")
        elif value != "" or name == "source":
            typed.append((name, value))
    options: dict[str, Any] = {}
    for name, value in (*typed, *pasted):
        if (trait(Settings.model_fields[name], "metavar") or "").endswith("..."):
            options.setdefault(name, []).extend(_limits(value) if name == "budget" else [value])
        else:
            options[name] = value
    return options


def read_allow(text: str) -> tuple[str, ...]:
    """The nightly form's one option, with or without its flag."""
    flags = _read_flags(text) if _are_flags(text) else [("allow", text)]
    names = []
    for option, value in flags:
        if option != "allow":
            raise BadInput(f"A night takes {option} only from the catalog. Put it into the model's entry.")
        names += split_names(str(value).lower())
    if unknown := next((name for name in names if name not in ALLOWABLE), None):
        raise BadInput(f"There is no '{unknown}' to allow. {did_you_mean(unknown, ALLOWABLE)}")
    return tuple(names)


def _are_flags(value: object) -> bool:
    return isinstance(value, str) and value.strip().lstrip("`").startswith("--")


def _read_flags(text: str) -> Iterator[tuple[str, str | bool]]:
    """A value ends where the next flag begins, so a path with spaces needs no quotes."""
    for flag in re.split(r"(?:^|[\s,]+)--", text.replace("`", "").strip())[1:]:
        written, *value = re.split(r"\s*=\s*|\s+", flag, maxsplit=1)
        name = written.lower().replace("-", "_")
        if name not in Settings.model_fields:
            known = (f"--{option.replace('_', '-')}" for option in OPEN_TO_FORMS)
            raise BadInput(f"There is no option --{written}. {did_you_mean(f'--{written}', known)}")
        if name not in OPEN_TO_FORMS:
            raise BadInput(
                f"A form does not take --{written}, since anyone who reaches the server can fill it in. "
                f"Give the model an entry with `{name}:` in the catalog, and run nightly."
            )
        if not value and Settings.model_fields[name].annotation is not bool:
            raise BadInput(f"--{written} needs a value. Write it after the flag.")
        yield name, value[0].strip(QUOTES) if value else True


def _limits(text: str) -> list[str]:
    """Each NAME=VALUE, also where it is written with spaces, or as in the catalog."""
    text = re.sub(r"\s*[=:]\s*", "=", re.sub(rf"[{QUOTES}{{}}]|\s+(?=%)", "", text))
    return split_names(text.removeprefix("budget=").replace(";", " "))
