"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from onnxship.core.errors import BadInput, blaming_input
from onnxship.data import limits
from onnxship.data.formats.tables import TOP_LINES, find_header, read_table
from onnxship.data.reading import Reading
from onnxship.data.row import Row


def read_workbook(path: Path, reading: Reading) -> Iterator[Row]:
    """The one visible sheet that has the task's columns."""
    # openpyxl passes on whatever its zip and XML parsers raise.
    fix = "Save it again, or as CSV UTF-8."
    with blaming_input(f"{path} is not a whole Excel workbook", fix), path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > limits.WORKBOOK_BYTES:
            raise _too_large(path)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {it.title: _cells(it, path) for it in book.worksheets if it.sheet_state == "visible"}
    tops = {title: dict(enumerate(rows[:TOP_LINES], start=1)) for title, rows in sheets.items()}
    fitting = [title for title, top in tops.items() if find_header(top, reading)]
    if len(fitting) > 1:
        raise BadInput(
            f"The sheets '{fitting[0]}' and '{fitting[1]}' of {path} both hold rows. "
            "Save the one to verify on in a file of its own."
        )
    title = next(iter(fitting or sheets), "")
    rows = ((f"Row {number} of {path}", cells) for number, cells in enumerate(sheets.get(title, ()), start=1))
    return read_table(path, tops.get(title, {}), lambda header: islice(rows, header.line, None), reading)


def _cells(sheet: Any, path: Path) -> list[list[str]]:
    """Any number of cells can share one long text, or be left out, so the file's size does not bound this."""
    sheet.reset_dimensions()  # Some programs write wrong ones.
    rows, widest, length = [], 0, 0
    for values in sheet.iter_rows(values_only=True):
        cells = ["" if value is None else unescape(str(value)).strip() for value in values]
        rows.append([re.sub(r"\r\n?", "\n", cell) for cell in cells])
        widest, length = max(widest, len(cells)), length + sum(map(len, cells))
        if max(length, widest * len(rows)) > limits.WORKBOOK_BYTES:
            raise _too_large(path)
    # A stored row ends with its last filled cell.
    return [[*cells, *[""] * (widest - len(cells))] for cells in rows]


def _too_large(path: Path) -> BadInput:
    return BadInput(
        f"{path} unpacks to more than the {limits.WORKBOOK_BYTES >> 20} MiB that a workbook may have. "
        "Save the sheet as CSV UTF-8."
    )
