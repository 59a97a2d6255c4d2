"""Excel workbooks. A sheet is read as the CSV file that Excel would save it as."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import openpyxl
from openpyxl.utils.escape import unescape

from onnxship.core.errors import BadInput, first_line
from onnxship.data import limits
from onnxship.data.formats.header import find_header
from onnxship.data.formats.tables import read_table
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row


def read_workbook(path: Path, reading: Reading) -> Iterator[Row]:
    """The one visible sheet that has the task's columns."""
    try:
        sheets = dict(_sheets(path))
    except (PermissionError, BadInput):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise BadInput(
            f"{path} is not a whole Excel workbook ({first_line(error)}). Save it again, or as CSV UTF-8."
        ) from None
    fitting = [title for title, sheet in sheets.items() if find_header(sheet, reading)]
    if len(fitting) > 1:
        raise BadInput(
            f"The sheets '{fitting[0]}' and '{fitting[1]}' of {path} both hold rows. "
            "Save the one to verify on in a file of its own."
        )
    for title in fitting or list(sheets)[:1]:
        yield from read_table(sheets[title], reading)


def _sheets(path: Path) -> Iterator[tuple[str, TextFile]]:
    with path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > limits.WORKBOOK_BYTES:
            raise _too_large(path)
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # Some programs write wrong ones.
            saved = _as_csv(sheet.iter_rows(values_only=True), path)
            yield sheet.title, TextFile(path, "utf-8", ".csv", partial(io.BytesIO, saved))


def _as_csv(sheet: Iterable[Sequence[object]], path: Path) -> bytes:
    """Any number of cells can share one long text, or be left out, so the file's size does not bound this."""
    rows, widest, length = [], 0, 0
    for cells in sheet:
        rows.append([unescape(cell) if isinstance(cell, str) else cell for cell in cells])
        widest, length = max(widest, len(cells)), length + sum(len(str(cell)) for cell in cells)
        if max(length, widest * len(rows)) > limits.WORKBOOK_BYTES:
            raise _too_large(path)
    # A row ends with its last filled cell.
    csv.writer(text := io.StringIO()).writerows([*row, *[None] * (widest - len(row))] for row in rows)
    return text.getvalue().encode()


def _too_large(path: Path) -> BadInput:
    return BadInput(
        f"{path} unpacks to more than the {limits.WORKBOOK_BYTES >> 20} MiB that a workbook may have. "
        "Save the sheet as CSV UTF-8."
    )
