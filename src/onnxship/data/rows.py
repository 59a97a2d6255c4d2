"""Reading the user's data file, one row at a time."""

from __future__ import annotations

import codecs
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxship.errors import BadInput


@dataclass(frozen=True)
class Row:
    values: Mapping[str, Any]
    where: str
    """The file and line, for messages."""
    base: Path = Path()
    """What relative paths in the row start from."""

    def get(self, column: str) -> Any:
        return self.values.get(column)

    def text(self, column: str) -> str:
        value = self.get(column)
        if value is None:
            raise BadInput(
                f"{self.where} has no '{column}'. Its columns are: {', '.join(self.values) or 'none'}. "
                f"Give every row a '{column}'."
            )
        if not isinstance(value, str):
            raise self.wrong(column, "a text in quotes")
        return value

    def optional_text(self, column: str) -> str | None:
        return None if self.get(column) is None else self.text(column)

    def optional_number(self, column: str) -> float | None:
        if self.get(column) is None:
            return None
        try:
            number = float(self.get(column))
        except (TypeError, ValueError):
            raise self.wrong(column, "a number") from None
        return number if math.isfinite(number) else None

    def texts(self, column: str) -> list[str]:
        value = self.get(column)
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.wrong(column, "a list of texts")
        return value

    def path(self, column: str) -> Path:
        return self.base / Path(self.text(column)).expanduser()

    def wrong(self, column: str, expected: str) -> BadInput:
        found = json.dumps(self.get(column), ensure_ascii=False)
        return BadInput(f"{self.where}: '{column}' is {found[:80]}. It must be {expected}.")


def read_rows(path: Path) -> Iterator[Row]:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise BadInput(f"The data file {path} {problem}. Give --data a JSON Lines file.")
    with path.open(encoding=_encoding(path)) as file:
        try:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    where = f"Line {number} of {path}"
                    yield Row(_parse(line, where), where, path.parent)
        except UnicodeError:
            raise BadInput(f"{path} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from None


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        return "utf-16" if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def _parse(line: str, where: str) -> dict[str, Any]:
    fix = 'The data must be JSON Lines: one object on each line, such as {"text": "..."}.'
    try:
        values = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{where} is not valid JSON ({getattr(error, 'msg', 'too deep')}). {fix}") from None
    if not isinstance(values, dict):
        raise BadInput(f"{where} is not a JSON object. {fix}")
    return values
