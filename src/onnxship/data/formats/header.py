"""Finding a table's header among its first rows. Titles and notes may stand above it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxship.data.columns import Matcher

HEADER_WITHIN = 30
TOP_LINES = 2 * HEADER_WITHIN
Top = Mapping[int, list[str]]
"""The cells of a table's first rows, by the number of the line on which each ends."""


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]
    fit: float = 0
    """The share of the rows below that are as wide as this one. It is 0 under a half, and for one column."""
    is_unmistakable: bool = False
    """Whether it follows a blank line, and has several of the task's own names, as in `text,label`."""


def find_header(top: Top, matcher: Matcher) -> Header | None:
    """The first row that names an input and is as wide as the table, or else the first that names one."""
    naming = list(_rows_naming_an_input(top, matcher))
    as_wide = [header for header in naming if header.fit]
    # A note such as `Comment,exported in May` may be as wide as the table below it.
    unmistakable = [header for header in as_wide if header.is_unmistakable]
    return next(iter(unmistakable or as_wide or naming), None)


def first_filled_row(top: Top) -> Header | None:
    return next((Header(line, cells) for line, cells in top.items() if any(cells)), None)


def width(cells: list[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    return max((number for number, cell in enumerate(cells, start=1) if cell), default=0)


def _rows_naming_an_input(top: Top, matcher: Matcher) -> Iterator[Header]:
    """Without the rows whose values happen to be names of columns, as the label "review" is."""
    rows = list(top.values())
    for index, (line, cells) in enumerate(top.items()):
        found = matcher.candidates(cells)
        inputs = [cell for name in matcher.columns.inputs for cell in found.get(name, ())]
        if not inputs or line > HEADER_WITHIN:
            continue
        below = [row for row in rows[index + 1 :] if any(row) and row != cells]
        own = sum(matcher.is_own_name(name, fitting[0]) for name, fitting in found.items())
        is_set_apart = index == 0 or not any(rows[index - 1])
        is_like_those_above = not is_set_apart and width(cells) <= max(map(width, rows[:index]))
        column = cells.index(inputs[0])
        recurs = any(row[column : column + 1] == inputs[:1] for row in below)
        could_be_values = len(found) == 1 or (recurs and own < 2) or (not own and len(found) < width(cells))
        if not (is_like_those_above and could_be_values):
            yield Header(line, cells, _fit(width(cells), below), is_unmistakable=is_set_apart and own > 1)


def _fit(columns: int, rows: list[list[str]]) -> float:
    fitting = sum(width(row) <= columns <= len(row) for row in rows)
    return fitting / len(rows) if columns > 1 and fitting >= len(rows) / 2 > 0 else 0
