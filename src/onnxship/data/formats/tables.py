"""The rows of a table of cells, be it a CSV file or a workbook's sheet."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.data.formats.header import Header, Top, find_header, first_filled_row, width
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
Records = Iterable[tuple[str, list[str]]]
"""Where each row is, for messages, and its cells without the spaces around them."""


def read_table(path: Path, top: Top, below: Callable[[Header], Records], reading: Reading) -> Iterator[Row]:
    if (first := first_filled_row(top)) is None:
        return
    header = find_header(top, reading.matcher) or (first if reading.whole_rows else None)
    if header is None:
        name, start = reading.main_input, ",".join(filter(None, first.cells))
        raise BadInput(
            f"{path} has no header with a '{reading.matcher.chosen.get(name, name)}' column. It starts "
            f"with: {start[:200]!r}. Add a header line, or pass --columns {name}=COLUMN."
        )
    reading.matcher.match(header.cells, f"Line {header.line} of {path}")
    reading.skip(
        "lines above the header", sum(any(cells) for line, cells in top.items() if line < header.line)
    )
    names = [cell or f"column {index}" for index, cell in enumerate(header.cells, start=1)]
    named, base = width(header.cells), path.parent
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
