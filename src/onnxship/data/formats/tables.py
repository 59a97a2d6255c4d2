"""CSV and TSV, as spreadsheets and scripts write them, parsed by the `csv` module.

`pyarrow.csv` lets an unclosed quote swallow the following rows without an error. `csv.Sniffer` finds no
delimiter in a table of one column, or in one with a title above its header.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.formats.header import BLANK, HEADER_WITHIN, Header, find_header, first_filled_line, width
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read_table(file: TextFile, reading: Reading) -> Iterator[Row]:
    header = find_header(file, reading) or (first_filled_line(file) if reading.whole_rows else None)
    if header is None:
        _refuse_unless_empty(file, reading)
        return
    reading.matcher.match(header.cells, file.line(header.line))
    above = islice(file.lines(), header.line - 1)
    reading.skip("lines above the header", sum(bool(line.strip(BLANK)) for line in above))
    names = [cell or f"column {index}" for index, cell in enumerate(header.cells, start=1)]
    named = width(header.cells)
    base = file.path.parent
    records = (
        (where, [cell.strip() for cell in record]) for where, record in _records(file, header, reading)
    )
    filled = chain((record for record in records if any(record[1])), [("", [])])
    for (where, cells), (_, following) in pairwise(filled):
        if not following and named > 1 and TOTALS.fullmatch(cells[0]):
            reading.skip("rows of totals")
        elif cells == header.cells and named > 1:
            reading.skip("repeats of the header")
        elif len(cells) < named or any(cells[len(names) :]):
            raise BadInput(
                f"{where} has {len(cells)} values, and the header has {named}. Give every row a value for "
                f"each column, put quotes around texts with {header.delimiter!r}, and remove other lines."
            )
        else:
            yield reading.row(dict(zip(names, cells[:named], strict=False)), where, base)


def _records(file: TextFile, header: Header, reading: Reading) -> Iterator[tuple[str, list[str]]]:
    literal = header.delimiter == "\t" and _quotes_are_text(file, header)
    if literal:
        reading.note("Quotation marks in the data were read as part of the text.")
    start, length = header.line + 1, 0

    def lines() -> Iterator[str]:
        nonlocal length
        for line in islice(file.lines(), header.line, None):
            if (length := length + len(line)) > limits.ROW_LENGTH:
                raise limits.too_long(file.line(start))
            yield line

    reader = csv.reader(
        lines(),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for record in reader:
            yield file.line(start), record
            start, length = header.line + reader.line_num + 1, 0
    except csv.Error as error:
        raise BadInput(
            f"{file.line(start)} has a quotation mark out of place ({error}). "
            'Put quotes around the whole value, and write each one inside it as "".'
        ) from None


def _quotes_are_text(file: TextFile, header: Header) -> bool:
    """Many TSV files quote nothing. Read as CSV, a text that opens a quote would swallow the next rows."""
    unbalanced = False
    for line in islice(file.lines(), header.line, None):
        if line.strip() and line.count("\t") != len(header.cells) - 1:
            return False
        if '"' in line and not unbalanced:
            try:
                next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True))
            except csv.Error:
                unbalanced = True
    return unbalanced


def _refuse_unless_empty(file: TextFile, reading: Reading) -> None:
    lines = [line for line in islice(file.lines(), HEADER_WITHIN) if line.strip(BLANK)]
    if lines:
        name = reading.main_input
        raise BadInput(
            f"{file.path} has no header with a '{reading.matcher.chosen.get(name, name)}' column. It starts "
            f"with: {lines[0].strip()[:200]!r}. Add a header line, or pass --columns {name}=COLUMN."
        )
