"""One row of the user's data, and its values in the types that tasks ask for."""

import json
import math
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.paths import expanded
from onnxship.data import cells, limits


class Unusable(BadInput):
    """A row that is skipped and counted. The run fails only if no usable row is left."""


@dataclass(frozen=True)
class Row:
    values: Mapping[str, Any]
    where: str
    """The file and line, for messages."""
    base: Path = Path()
    """What relative paths in the row start from."""
    header: Sequence[str] = ()
    """The columns as the data names them, for messages."""

    def get(self, column: str) -> Any:
        """None for an empty cell too, however the format writes one."""
        value = self.values.get(column)
        if isinstance(value, str):
            return value.strip() or None
        return None if isinstance(value, float) and math.isnan(value) else value

    def required(self, column: str) -> Any:
        if column not in self.values:
            raise BadInput(
                f"{self.where} has no '{column}'. "
                f"Its columns are: {', '.join(self.header or self.values)[:300] or 'none'}. "
                f"Give every row a '{column}', or name its column with --columns {column}=COLUMN."
            )
        if (value := self.get(column)) is None:
            raise Unusable(f"{self.where}: '{column}' is empty.")
        return value

    def text(self, column: str) -> str:
        return self.composed(column, self._string(column))

    def optional_text(self, column: str) -> str | None:
        return None if self.get(column) is None else self.text(column)

    def optional_number(self, column: str) -> float | None:
        value = self.get(column)
        try:
            number = None if value is None else cells.number(str(value))
        except ValueError:
            raise self.wrong(column, "a number such as 1234.5") from None
        return number if number is not None and math.isfinite(number) else None

    def items(self, column: str) -> list[Any] | None:
        """The value as a list, also if written as text in brackets. None if the value is anything else."""
        value = self.get(column)
        if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
            if (items := cells.listed(value)) is None:
                raise self.wrong(column, 'a whole, flat list such as ["a", "b"]')
            return items
        return value if isinstance(value, list) else None

    def nested(self, column: str) -> Any:
        """A list of lists or objects, which a table's cell holds as JSON. Any other text stays as it is."""
        with suppress(TypeError, ValueError, RecursionError):
            return json.loads(self.required(column))
        return self.required(column)

    def words(self, column: str) -> list[Any] | None:
        """A list, or a text with spaces between its items."""
        value, items = self.get(column), self.items(column)
        return value.split() if items is None and isinstance(value, str) else items

    def texts(self, column: str) -> list[str]:
        self.required(column)
        words = self.words(column)
        if words is None or not all(isinstance(word, str) for word in words):
            raise self.wrong(column, "a list of texts")
        if not words:
            raise Unusable(f"{self.where}: '{column}' is empty.")
        limits.check_text(sum(map(len, words)), column, self.where)
        return [self.composed(column, word) for word in words]

    def path(self, column: str) -> Path:
        name = self._string(column)
        if "://" in name or "\0" in name or len(name) > 1000:
            raise self.wrong(column, "the path of a file on this machine")
        return self.base / expanded(name.replace("\\", "/"))

    def file(self, column: str) -> Path | bytes:
        """The file that the row names, or the one it holds as the `datasets` library stores it."""
        value = self.required(column)
        if isinstance(value, dict) and value.keys() & {"bytes", "path"}:
            inner = Row({column: value.get("bytes") or value.get("path")}, self.where, self.base)
            return inner.file(column)
        return value if isinstance(value, bytes) else self.path(column)

    def composed(self, column: str, text: str) -> str:
        """The text in Unicode form NFC, so that texts which look the same hash the same."""
        limits.check_text(len(text), column, self.where)
        if text.isascii():
            return text
        try:
            text.encode()
        except UnicodeError:
            raise Unusable(f"{self.where}: '{column}' holds half of a character.") from None
        return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")

    def wrong(self, column: str, expected: str) -> BadInput:
        found = json.dumps(self.get(column), ensure_ascii=False, default=lambda value: type(value).__name__)
        return BadInput(f"{self.where}: '{column}' is {found[:80]}. It must be {expected}.")

    def _string(self, column: str) -> str:
        value = self.required(column)
        if not isinstance(value, str):
            raise self.wrong(column, "a text in quotes")
        return value
