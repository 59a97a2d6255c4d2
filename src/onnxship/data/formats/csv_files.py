"""CSV and TSV, parsed by the `csv` module, and plain text, which is a table or has a sample on each line.

`pyarrow.csv` lets an unclosed quote swallow the following rows without an error. `csv.Sniffer` finds no
delimiter in a table of one column, or in one with a title above its header.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.formats.tables import (
    TOP_LINES,
    Header,
    Records,
    Top,
    find_header,
    first_filled_row,
    read_table,
)
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TAGGED_WORD = re.compile(r"\S+(\s+\S+){0,3}\s+(O|[BIES]-\w+)")


def read_csv(file: TextFile, reading: Reading) -> Iterator[Row]:
    delimiter, top = _split_top(file, reading)
    return read_table(file.path, top, lambda header: _records(file, delimiter, header, reading), reading)


def read_lines(file: TextFile, reading: Reading) -> Iterator[Row]:
    """A .txt file with a header is read as a table, because Excel saves "Unicode Text" that way."""
    delimiter, top = _split_top(file, reading)
    header = find_header(top, reading)
    # A sentence such as "Review, please" has a comma and a column name, but is not a header.
    if header and len(header.cells) > 1 and (delimiter == "\t" or len(reading.candidates(header.cells)) > 1):
        yield from read_csv(file, reading)
        return
    _refuse_columns(file)
    base = file.path.parent
    for number, line in enumerate(file.lines(), start=1):
        if number == 1 and line.strip().casefold() == reading.main_input:
            reading.skip("lines that only name the column")
        elif line.strip():
            yield Row({reading.main_input: line.strip()}, file.line(number), base)


def _split_top(file: TextFile, reading: Reading) -> tuple[str, Top]:
    """The delimiter that gives the best header, or else the widest first row, and the rows that it gives."""
    csv.field_size_limit(limits.ROW_LENGTH)
    lines = list(islice(file.lines(), TOP_LINES))
    by_preference = "\t,;|" if file.suffix == ".tsv" else ",;|\t"
    tops = {delimiter: dict(_split(lines, delimiter)) for delimiter in by_preference}

    def merit(delimiter: str) -> tuple[float, int]:
        if header := find_header(tops[delimiter], reading):
            return header.fit, -header.line
        first = first_filled_row(tops[delimiter])
        return -1, len(first.cells) if first else 0

    return (best := max(tops, key=merit)), tops[best]


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # It is reported, with its line, when the rows are read.
        for record in reader:
            yield reader.line_num, [cell.strip() for cell in record]


def _records(file: TextFile, delimiter: str, header: Header, reading: Reading) -> Records:
    literal = delimiter == "\t" and _quotes_are_text(file, header)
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
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for record in reader:
            yield file.line(start), [cell.strip() for cell in record]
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


def _refuse_columns(file: TextFile) -> None:
    lines = list(islice(filter(None, map(str.strip, file.lines())), 20))
    if len(lines) > 1 and all("\t" in line for line in lines):
        raise BadInput(
            f"{file.path} has columns with tabs between them, and no header that says which is which. "
            "Add a header line, or keep only the samples."
        )
    if len(lines) > 1 and all(TAGGED_WORD.fullmatch(line) for line in lines):
        raise BadInput(
            f"{file.path} has one tagged word on each line, as CoNLL files do. "
            "Save it as JSON Lines, with 'tokens' and 'tags' for each sentence."
        )
