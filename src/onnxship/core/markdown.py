"""Putting someone else's words into Markdown, as the Hub and Prefect's UI render it."""

import re

# An interval, a shape, or an underscore inside a word has no effect, and is easier to read unescaped.
HARMLESS = r"\[[\d .,%e+-]+\](?![(\[:])|(?<=[^\W_])_(?=[^\W_])"
MARKUP = re.compile(rf"({HARMLESS})|[\\`*_<>|~$\[\]]|&(?=#?\w+;)|:(?=//)|(?<=www)\.|^#|^[+-](?= )")


def as_text(text: object) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(str(text).split()))


def as_code(text: str) -> str:
    """In backticks, unless it has a character that could end them, a table's cell or a comment."""
    return as_text(text) if re.search(r"[`|<>\n\r]", text) or not text else f"`{text}`"
