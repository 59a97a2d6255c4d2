"""Plain text, with one sample on each line."""

import re
from collections.abc import Iterator
from itertools import islice

from onnxship.core.errors import BadInput
from onnxship.data.formats.csv_files import read_csv, split_top
from onnxship.data.formats.header import find_header
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TAGGED_WORD = re.compile(r"\S+(\s+\S+){0,3}\s+(O|[BIES]-\w+)")


def read_lines(file: TextFile, reading: Reading) -> Iterator[Row]:
    """A .txt file with a header is read as a table, because Excel saves "Unicode Text" that way."""
    delimiter, top = split_top(file, reading)
    header = find_header(top, reading.matcher)
    if header and _is_table(header.cells, delimiter, reading):
        yield from read_csv(file, reading)
        return
    _refuse_columns(file)
    base = file.path.parent
    for number, line in enumerate(file.lines(), start=1):
        if number == 1 and line.strip().casefold() == reading.main_input:
            reading.skip("lines that only name the column")
        elif line.strip():
            yield Row({reading.main_input: line.strip()}, file.line(number), base)


def _is_table(cells: list[str], delimiter: str, reading: Reading) -> bool:
    """A sentence such as "Review, please" has a comma and a column name, but is not a header."""
    return len(cells) > 1 and (delimiter == "\t" or len(reading.matcher.candidates(cells)) > 1)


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
