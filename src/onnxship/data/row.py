"""One row of the user's data, and its values in the types that tasks ask for, also if stored as text."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.paths import expanded
from onnxship.data import limits

NO_NUMBER = frozenset({"na", "n/a", "#n/a", "<na>", "null", "none", "-"})
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,'"\[\]{}]+)\s*,?""", re.DOTALL)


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
            number = None if value is None else _number(str(value))
        except ValueError:
            raise self.wrong(column, "a number such as 1234.5") from None
        return number if number is not None and math.isfinite(number) else None

    def items(self, column: str) -> list[Any] | None:
        """The value as a list, also if written as text in brackets. None if the value is anything else."""
        value = self.get(column)
        if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
            if (items := _listed(value)) is None:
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


def _number(text: str) -> float | None:
    """None for a placeholder such as n/a. A ValueError for a word, and for the ambiguous 1,234."""
    text = unicodedata.normalize("NFKC", text)
    if text.casefold() in NO_NUMBER:
        return None
    if DECIMAL_COMMA.fullmatch(text) and not THOUSANDS.fullmatch(text):
        text = text.replace(",", ".")
    return float(text)


def _listed(text: str) -> list[Any] | None:
    """The items between the brackets, as JSON, Python or NumPy prints a flat list. None for anything else.

    NumPy prints no commas: `ast.literal_eval` reads ['a' 'b'] as ['ab'], and refuses [1 2].
    """
    inside, items, position = text[1:-1].strip(), [], 0
    while position < len(inside):
        item = ITEM.match(inside, position)
        if item is None or item[1] == "...":
            return None
        items.append(_unquoted(item[1]) if item[1][0] in "'\"" else item[1])
        position = item.end()
    return None if None in items else items


def _unquoted(item: str) -> str | None:
    if "\\" not in item:
        return item[1:-1]
    with suppress(SyntaxError, ValueError):
        # JSON writes a character beyond U+FFFF as two escapes, and may escape a slash.
        return ast.literal_eval(item.replace("\\/", "/")).encode("utf-16", "surrogatepass").decode("utf-16")
    return None
