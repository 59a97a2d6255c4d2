"""Finding a table's header, and with it the delimiter. Titles and notes may stand above it."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from onnxship.data import limits
from onnxship.data.columns import Matcher
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading

DELIMITERS = ",;\t|"
BLANK = f" \n{DELIMITERS}"
HEADER_WITHIN = 30


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]
    fit: float = 0
    """The share of the rows below that are as wide as this line. It is 0 for a single column."""
    is_unmistakable: bool = False
    """Whether it follows a blank line, and has several of the task's own names, as in `text,label`."""


def find_header(file: TextFile, reading: Reading) -> Header | None:
    """The first line that names an input and is as wide as the table, or else the first that names one."""
    csv.field_size_limit(limits.ROW_LENGTH)
    lines = list(islice(file.lines(), 2 * HEADER_WITHIN))
    others = DELIMITERS.replace("\t", "")
    by_preference = f"\t{others}" if file.suffix == ".tsv" else f"{others}\t"
    firsts = []
    for delimiter in by_preference:
        naming = list(_lines_naming_an_input(lines, delimiter, reading.matcher))
        as_wide = [header for header in naming if header.fit >= 0.5]
        # A note such as `Comment,exported in May` may be as wide as the table below it.
        firsts += ([header for header in as_wide if header.is_unmistakable] or as_wide or naming)[:1]
    return max(firsts, key=lambda it: (it.fit >= 0.5 and it.fit, -it.line), default=None)


def first_filled_line(file: TextFile) -> Header | None:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip(BLANK):
            delimiter = max(DELIMITERS, key=line.count)
            return Header(number, delimiter, _cells(line, delimiter))
    return None


def width(cells: list[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    return max((number for number, cell in enumerate(cells, start=1) if cell), default=0)


def _lines_naming_an_input(lines: list[str], delimiter: str, matcher: Matcher) -> Iterator[Header]:
    """Without the rows whose values happen to be names of columns, as the label "review" is."""
    widest_above = 0
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        cells = _cells(line, delimiter)
        found = matcher.candidates(cells)
        if inputs := [cell for name in matcher.columns.inputs for cell in found.get(name, ())]:
            below = [row for row in _rows(lines[number:], delimiter) if any(row) and row != cells]
            own = sum(matcher.is_own_name(name, fitting[0]) for name, fitting in found.items())
            is_set_apart = number == 1 or not lines[number - 2].strip(BLANK)
            is_like_those_above = not is_set_apart and width(cells) <= widest_above
            column = cells.index(inputs[0])
            recurs = any(row[column : column + 1] == inputs[:1] for row in below)
            could_be_values = (
                len(found) == 1 or (recurs and own < 2) or (not own and len(found) < width(cells))
            )
            if not (is_like_those_above and could_be_values):
                is_unmistakable = is_set_apart and own > 1
                yield Header(number, delimiter, cells, _fit(width(cells), below), is_unmistakable)
        widest_above = max(widest_above, width(cells))


def _fit(columns: int, rows: list[list[str]]) -> float:
    if columns == 1 or not rows:
        return 0
    return sum(width(row) <= columns <= len(row) for row in rows) / len(rows)


def _rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    with suppress(csv.Error):  # It is reported, with its line, when the rows are read.
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [cell.strip() for cell in row]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(_rows([line], delimiter), [])
