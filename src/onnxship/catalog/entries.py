"""`models.yaml`: the options of `onnxship run` for each model, checked whole before any work."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from onnxship.catalog.document import Item, read_document
from onnxship.core.errors import BadInput, did_you_mean, explained
from onnxship.settings import Settings, first_wrong_option
from onnxship.settings.values import FILE_STEM, read_pairs

SECTIONS = ("defaults", "models")
OPTIONS = Settings.model_fields
MAPPINGS = {name for name, field in OPTIONS.items() if get_origin(field.annotation) is dict}
NULL = {"type": "null"}
SCALAR = ["string", "number", "boolean"]


@dataclass(frozen=True)
class Catalog:
    path: Path
    models: dict[str, Settings]

    def entry(self, name: str) -> Settings:
        if name not in self.models:
            raise BadInput(f"{self.path} has no model '{name}'. {did_you_mean(name, self.models)}")
        return self.models[name]

    def choose(self, names: Sequence[str], allowing: Sequence[str] = ()) -> list[str]:
        """`names`, each once, or all models if there are none. A night allows something only by name."""
        if allowing and not names and len(self.models) > 1:
            raise BadInput(
                f"That would allow {','.join(allowing)} for all {len(self.models)} models. "
                "Name those that it is meant for, in --models."
            )
        for name in names:
            self.entry(name)  # Raises for an unknown one.
        return list(dict.fromkeys(names or self.models))


def read_catalog(path: Path) -> Catalog:
    with explained("reading the catalog"):
        document = read_document(path)
    sections = document.mapping("the catalog", SECTIONS)
    entries = sections["models"].mapping("models") if "models" in sections else {}
    if not entries:
        raise sections.get("models", document).error(
            "there are no models. Add `models:`, and under it one such as `sentiment: {source: path/to/it}`."
        )
    defaults = sections["defaults"].mapping("defaults", OPTIONS) if "defaults" in sections else {}
    # Each option makes its own paths absolute, so none can be missed by a list kept here.
    with chdir(path.parent):
        models = {name: _settings(name, entry, defaults) for name, entry in entries.items()}
    _check_apart(models, entries)
    return Catalog(path, models)


def _settings(name: str, entry: Item, defaults: dict[str, Item]) -> Settings:
    if not FILE_STEM.fullmatch(name):
        raise entry.error(f"'{name}' cannot be a model's name. Use letters, digits, '.', '_' and '-'.")
    own = entry.mapping(f"the entry '{name}'", OPTIONS)
    values: dict[str, Any] = {}
    for key, item in (*defaults.items(), *own.items()):
        value, inherited = item.value(key, model=name), values.pop(key, None)
        if key in MAPPINGS and inherited is not None:
            value = _merged(inherited, value)
        if value is not None:
            values[key] = value
    if "source" not in values:
        raise entry.error(f"'{name}' has no source. Add `source:` with a checkpoint folder or a Hub id.")
    values.setdefault("out", f"releases/{name}")
    try:
        return Settings.model_validate(values)
    except ValidationError as invalid:
        key, problem = first_wrong_option(invalid)
        raise (defaults | own).get(key, entry).error(problem) from None


def _merged(inherited: object, own: object) -> object:
    """Key by key, however each is spelt. What is spelt wrongly is left for `Settings` to report."""
    with suppress(ValueError):
        inherited, own = read_pairs(inherited), read_pairs(own)
    return inherited | own if isinstance(inherited, dict) and isinstance(own, dict) else own


def _check_apart(models: dict[str, Settings], entries: dict[str, Item]) -> None:
    """Two models with one name or destination would replace each other every night."""
    owners: dict[str, str] = {}
    for name, settings in models.items():
        # The Hub ignores case, and so do the usual file systems of macOS.
        if (other := owners.setdefault(name.casefold(), name)) != name:
            raise entries[name].error(f"'{name}' and '{other}' differ only in case. Rename one.")
        places = [("out", settings.folder), ("push", settings.push)]
        if app := settings.copy_to:
            places.append(("copy_to", f"{app} with the name {settings.name}"))
            places += [("paths", app / path) for path in settings.paths.values()]
        for key, place in places:
            if place and (other := owners.setdefault(f"{key} {place}".casefold(), name)) != name:
                raise entries[name].error(
                    f"'{name}' and '{other}' (line {entries[other].line}) both have {key}: {place}. "
                    "Give each its own."
                )
    for name, settings in models.items():
        for parent in settings.folder.parents:
            if outer := owners.get(f"out {parent}".casefold()):
                raise entries[name].error(
                    f"the release of '{name}' would lie inside that of '{outer}' "
                    f"(line {entries[outer].line}), which is replaced whole. Give them separate folders."
                )


def catalog_schema() -> dict[str, Any]:
    """The JSON Schema, for editors. It is made from the options, so it cannot fall behind them."""
    settings = Settings.model_json_schema()
    options = {
        "type": ["object", "null"],
        "properties": {name: _as_written(field) for name, field in settings["properties"].items()},
        "additionalProperties": False,
    }
    entry = {"$ref": "#/$defs/options"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "onnxship catalog",
        "type": "object",
        "properties": {
            "defaults": {"description": "Options for every model. {model} stands for its name.", **entry},
            "models": {
                "description": "The options of `onnxship run` for each model, by name.",
                "type": "object",
                "minProperties": 1,
                "additionalProperties": entry,
            },
        },
        "required": ["models"],
        "additionalProperties": False,
        "$defs": {**settings.get("$defs", {}), "options": options},
    }


def _as_written(field: dict[str, Any]) -> dict[str, Any]:
    """A value may also be spelt as on the command line, and null takes a default back."""
    about = {key: field[key] for key in ("description", "default") if key in field}
    no_checks = (*about, "title", "metavar", "recorded")
    checks = {key: value for key, value in field.items() if key not in no_checks}
    spellings = [spelling for form in checks.get("anyOf", [checks]) for spelling in _spellings(form)]
    return about | {"anyOf": spellings if NULL in spellings else [*spellings, NULL]}


def _spellings(form: dict[str, Any]) -> list[dict[str, Any]]:
    match form.get("type"):
        case "array":
            return [form, {"type": "string"}]
        case "object":
            return [{"type": ["object", "array", "string"], "additionalProperties": {"type": SCALAR}}]
        case "string" if "enum" not in form:
            return [{"type": ["string", "number"]}]
    return [form]
