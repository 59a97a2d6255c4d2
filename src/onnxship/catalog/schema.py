"""The catalog's JSON Schema, for editors. It is made from the options, so it cannot fall behind them."""

from typing import Any

from onnxship.settings import Settings

NULL = {"type": "null"}
SCALAR = ["string", "number", "boolean"]


def catalog_schema() -> dict[str, Any]:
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
