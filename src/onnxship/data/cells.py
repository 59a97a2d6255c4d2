"""Numbers and lists that a spreadsheet or a data frame wrote as text.

NumPy prints a list without commas: `ast.literal_eval` reads ['a' 'b'] as ['ab'], and refuses [1 2].
"""

import ast
import re
import unicodedata
from contextlib import suppress
from typing import Any

NO_NUMBER = frozenset({"na", "n/a", "#n/a", "<na>", "null", "none", "-"})
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,'"\[\]{}]+)\s*,?""", re.DOTALL)


def number(text: str) -> float | None:
    """None for a placeholder such as n/a. A ValueError for a word, and for the ambiguous 1,234."""
    text = unicodedata.normalize("NFKC", text)
    if text.casefold() in NO_NUMBER:
        return None
    if DECIMAL_COMMA.fullmatch(text) and not THOUSANDS.fullmatch(text):
        text = text.replace(",", ".")
    return float(text)


def listed(text: str) -> list[Any] | None:
    """The items of a flat list as JSON, Python or NumPy prints it, or None if the text is no such list."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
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
