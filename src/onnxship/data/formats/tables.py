"""The rows of a table of cells, be it a CSV file or a sheet. Titles and notes may stand above its header."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.data.reading import Reading
from onnxship.data.row import Row

HEADER_WITHIN = 30
TOP_LINES = 2 * HEADER_WITHIN
Top = Mapping[int, list[str]]
"""The cells of a table's first rows, by the number of the line on which each ends."""
TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
Records = Iterable[tuple[str, list[str]]]
"""Where each row is, for messages, and its cells without the spaces around them."""


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]
    fit: float = 0
    """The share of the rows below that are as wide as this one. It is 0 under a half, and for one column."""
    is_unmistakable: bool = False
    """Whether it follows a blank line, and has several of the task's own names, as in `text,label`."""


def read_table(path: Path, top: Top, below: Callable[[Header], Records], reading: Reading) -> Iterator[Row]:
    if (first := first_filled_row(top)) is None:
        return
    header = find_header(top, reading) or (first if reading.whole_rows else None)
    if header is None:
        name, start = reading.main_input, ",".join(filter(None, first.cells))
        raise BadInput(
            f"{path} has no header with a '{reading.chosen.get(name, name)}' column. It starts "
            f"with: {start[:200]!r}. Add a header line, or pass --columns {name}=COLUMN."
        )
    reading.match(header.cells, f"Line {header.line} of {path}")
    above = [cells for line, cells in top.items() if line < header.line]
    reading.skip("lines above the header", sum(map(any, above)))
    names = [cell or f"column {index}" for index, cell in enumerate(header.cells, start=1)]
    named, base = _width(header.cells), path.parent
    filled = chain((record for record in below(header) if any(record[1])), [("", [])])
    for (where, cells), (_, following) in pairwise(filled):
        if not following and named > 1 and TOTALS.fullmatch(cells[0]):
            reading.skip("rows of totals")
        elif cells == header.cells and named > 1:
            reading.skip("repeats of the header")
        elif len(cells) < named or any(cells[len(names) :]):
            raise BadInput(
                f"{where} has {len(cells)} values, and the header has {named}. Give every row a value for "
                "each column, put quotes around texts that hold the delimiter, and remove other lines."
            )
        else:
            yield reading.row(dict(zip(names, cells[:named], strict=False)), where, base)


def find_header(top: Top, reading: Reading) -> Header | None:
    """The first row that names an input and is as wide as the table, or else the first that names one."""
    naming = list(_rows_naming_an_input(top, reading))
    as_wide = [header for header in naming if header.fit]
    # A note such as `Comment,exported in May` may be as wide as the table below it.
    unmistakable = [header for header in as_wide if header.is_unmistakable]
    return next(iter(unmistakable or as_wide or naming), None)


def first_filled_row(top: Top) -> Header | None:
    return next((Header(line, cells) for line, cells in top.items() if any(cells)), None)


def _width(cells: list[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    return max((number for number, cell in enumerate(cells, start=1) if cell), default=0)


def _rows_naming_an_input(top: Top, reading: Reading) -> Iterator[Header]:
    """Without the rows whose values happen to be names of columns, as the label "review" is."""
    rows = list(top.values())
    for index, (line, cells) in enumerate(top.items()):
        found = reading.candidates(cells)
        inputs = [cell for name in reading.inputs for cell in found.get(name, ())]
        if not inputs or line > HEADER_WITHIN:
            continue
        below = [row for row in rows[index + 1 :] if any(row) and row != cells]
        own = sum(reading.is_own_name(name, fitting[0]) for name, fitting in found.items())
        is_set_apart = index == 0 or not any(rows[index - 1])
        is_like_those_above = not is_set_apart and _width(cells) <= max(map(_width, rows[:index]))
        column = cells.index(inputs[0])
        recurs = any(row[column : column + 1] == inputs[:1] for row in below)
        could_be_values = len(found) == 1 or (recurs and own < 2) or (not own and len(found) < _width(cells))
        if not (is_like_those_above and could_be_values):
            yield Header(line, cells, _fit(_width(cells), below), is_unmistakable=is_set_apart and own > 1)


def _fit(columns: int, rows: list[list[str]]) -> float:
    fitting = sum(_width(row) <= columns <= len(row) for row in rows)
    return fitting / len(rows) if columns > 1 and fitting >= len(rows) / 2 > 0 else 0
